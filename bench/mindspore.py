"""``python -m bench.mindspore``: what recording costs on MindSpore. Exits 1 if a goal is missed."""

from __future__ import annotations

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

import mindspore as ms
import numpy as np

import numprobe
from numprobe.mindspore.private import InOrder
from tests.mindspore.ports import Transformer, seeded, step_function

ROUNDS, STRETCH = 9, 4
Setting = Callable[[], contextlib.AbstractContextManager[Callable[[], None]]]


@contextlib.contextmanager
def plain() -> Iterator[Callable[[], None]]:
    yield lambda: None


@contextlib.contextmanager
def in_order() -> Iterator[Callable[[], None]]:
    switch = InOrder()
    switch.install()
    yield lambda: None
    switch.remove()


def recorded(folder: str, level: str) -> Setting:
    @contextlib.contextmanager
    def setting() -> Iterator[Callable[[], None]]:
        with numprobe.record(folder, level=level, overwrite=True) as run:
            yield run.step

    return setting


def medians(step: Callable[[], None], settings: list[Setting], rounds: int) -> list[float]:
    """The settings take turns, which cancels drift. A stretch's first step is not counted."""
    times: list[list[float]] = [[] for _ in settings]
    for _ in range(rounds):
        for setting, own in zip(settings, times, strict=True):
            with setting() as end_step:
                for number in range(STRETCH + 1):
                    start = time.perf_counter()
                    step()
                    end_step()
                    own += [time.perf_counter() - start] if number else []
    return [statistics.median(own) for own in times]


def workload(compiled: bool) -> Callable[[], None]:
    model = seeded(Transformer(layers=4, width=128, length=64, vocabulary=1000))
    random = np.random.default_rng(0)
    tokens = ms.Tensor(random.integers(0, 1000, (4, 64)))
    labels = ms.Tensor(random.integers(0, 1000, 256), ms.int32)
    optimizer = ms.nn.AdamWeightDecay(model.trainable_params(), 1e-4)
    train = step_function(model, optimizer)
    train = ms.jit(train) if compiled else train

    def step() -> None:
        train(tokens, labels)
        model.head.weight.asnumpy()  # Waits for the update.

    return step


def main() -> int:
    print("| Recording | Step | Against plain | Goal | Against plain, in order |")
    print("| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        settings = [plain, in_order, recorded(folder, "module"), recorded(folder, "operator")]
        usual, ordered, *times = medians(workload(False), settings, ROUNDS)
        rows = list(zip(("Cells", "Cells and operators"), times, (1.5, 2.0), strict=True))
        for name, own, goal in rows:
            verdict = f"{goal}x" + ("" if own / usual <= goal else ": missed")
            ratios = f"{own / usual:.2f}x | {verdict} | {own / ordered:.2f}x"
            print(f"| {name} | {own * 1e3:.0f} ms | {ratios} |")
        bare, tapped = medians(workload(True), [plain, recorded(folder, "module")], 3)
        print(f"| Cells in a compiled step | {tapped * 1e3:.0f} ms | {tapped / bare:.2f}x | | |")
    return 0 if all(own / usual <= goal for _, own, goal in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
