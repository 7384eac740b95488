"""What recording costs."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from pathlib import Path

import torch

import numprobe
from bench.speed.workloads import Workload, seconds
from numprobe.torch.private import PassiveMode


def _paired_ratio(first: Callable[[], float], second: Callable[[], float], rounds: int) -> float:
    """The median over rounds that take turns going first, which cancels the machine's drift."""
    first(), second()
    ratios = []
    for turn in range(rounds):
        times = {side: side() for side in ((first, second) if turn % 2 else (second, first))}
        ratios.append(times[first] / times[second])
    return statistics.median(ratios)


def slowdown(workload: Workload, folder: Path, rounds: int) -> float:
    """Recorded steps against unselected ones of the same recording, which have no hooks."""
    chosen = [2 * turn + turn % 2 for turn in range(rounds + 1)]
    times: dict[bool, list[float]] = {True: [], False: []}
    with numprobe.record(folder, workload.model, steps=chosen, overwrite=True) as run:
        for number in range(2 * rounds + 2):
            times[number in chosen].append(seconds(lambda: (workload.step(), run.step())))
    return statistics.median(a / b for a, b in zip(times[True][1:], times[False][1:], strict=True))


def unselected_slowdown(workload: Workload, folder: Path, rounds: int) -> float:
    def inside() -> float:
        with numprobe.record(folder, workload.model, steps=0, overwrite=True) as run:
            run.save("so that the run is not empty", 0)
            run.step()
            return seconds(lambda: (workload.step(), run.step()))

    return _paired_ratio(inside, lambda: seconds(workload.step), rounds)


class _EmptyMode(PassiveMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):  # type: ignore[no-untyped-def]
        return func._op(*args, **kwargs)


def empty_mode_slowdown(workload: Workload, rounds: int) -> float:
    """What PyTorch itself takes to show its operators to Python."""

    def inside() -> float:
        with _EmptyMode():
            return seconds(workload.step)

    return _paired_ratio(inside, lambda: seconds(workload.step), rounds)


def summary_speed(folder: Path, rounds: int = 15) -> tuple[float, float, float]:
    """On one core and 256 MB: GB/s, the share of a plain read, and times PyTorch's four passes."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    tensor = torch.randn(64 << 20)
    holder = torch.nn.Identity()

    def summary() -> float:
        with numprobe.record(folder, holder, overwrite=True):
            return seconds(lambda: holder(tensor))

    def reductions() -> float:
        return seconds(lambda: (tensor.max(), tensor.min(), tensor.mean(), tensor.norm()))

    try:
        return (
            tensor.nbytes / 1e9 / statistics.median(summary() for _ in range(rounds)),
            _paired_ratio(lambda: seconds(tensor.sum), summary, rounds),
            _paired_ratio(reductions, summary, rounds),
        )
    finally:
        torch.set_num_threads(threads)


def record_one_step(workload: Workload, folder: Path, tensors: bool) -> Path:
    with numprobe.record(folder, workload.model, tensors=tensors, overwrite=True):
        workload.step()
    return folder
