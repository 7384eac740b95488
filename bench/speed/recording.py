"""What recording costs."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import numprobe
from bench.speed.workloads import Decoding, Workload, seconds


def _paired_ratio(first: Callable[[], float], second: Callable[[], float], rounds: int) -> float:
    """The median over rounds that take turns going first, which cancels the machine's drift."""
    first(), second()
    ratios = []
    for turn in range(rounds):
        times = {side: side() for side in ((first, second) if turn % 2 else (second, first))}
        ratios.append(times[first] / times[second])
    return statistics.median(ratios)


def slowdown(workload: Workload | Decoding, folder: Path, rounds: int, **options: Any) -> float:
    """Stretches of recorded steps against unselected ones, which have no hooks.

    The first step of a stretch is not counted: it pays for hooking in or out, which a run that is
    recorded throughout does once.
    """
    stretch = 3
    chosen = [number for number in range(2 * stretch * rounds) if number // stretch % 2]
    ratios = []
    with numprobe.record(folder, workload.model, steps=chosen, overwrite=True, **options) as run:
        for _ in range(rounds):
            times = [seconds(lambda: (workload.step(), run.step())) for _ in range(2 * stretch)]
            ratios.append(sum(times[stretch + 1 :]) / sum(times[1:stretch]))
    return statistics.median(ratios)


def unselected_slowdown(workload: Workload, folder: Path, rounds: int) -> float:
    def inside() -> float:
        with numprobe.record(folder, workload.model, steps=0, overwrite=True) as run:
            run.save("so that the run is not empty", 0)
            run.step()
            return seconds(lambda: (workload.step(), run.step()))

    return _paired_ratio(inside, lambda: seconds(workload.step), rounds)


def monitor_slowdown(workload: Workload, folder: Path, rounds: int) -> float:
    """Stretches of watched steps against steps between them that are not watched."""
    optimizer = torch.optim.AdamW(workload.model.parameters(), 1e-5)
    stretch = 2
    chosen = [number for number in range(2 * stretch * rounds) if number // stretch % 2]
    ratios = []
    with numprobe.monitor(folder, workload.model, optimizer, steps=chosen):
        for _ in range(rounds):
            times = [
                seconds(lambda: (workload.step(), optimizer.step())) for _ in range(2 * stretch)
            ]
            ratios.append(sum(times[stretch:]) / sum(times[:stretch]))
    return statistics.median(ratios[1:])


def through_dispatch_mode() -> AbstractContextManager[object]:
    return mock.patch.dict(os.environ, NUMPROBE_OBSERVER="off")


def added_microseconds(folder: Path, rounds: int = 25) -> float:
    """For each operator on four elements."""
    x, count = torch.ones(4), 2000

    def work() -> None:
        for _ in range(count):
            x * x

    added = []
    with numprobe.record(folder, steps=range(1, 2 * rounds, 2), overwrite=True) as run:
        for _ in range(rounds):
            plain, recorded = (seconds(lambda: (work(), run.step())) for _ in range(2))
            added.append((recorded - plain) / count * 1e6)
    return statistics.median(added)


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


def record_loop(folder: Path, turns: int, rewritten: bool) -> Path:
    """Like operators with no module around them, which is the hardest case for pairing."""
    x = torch.linspace(-1, 1, 64)
    with numprobe.record(folder, overwrite=True):
        for turn in range(turns):
            x = (
                (x / 2 if rewritten and turn % 7 == 0 else x * 0.5)
                .sin()
                .add(turn % 5)
                .roll(1)
                .cos()
            )
    return folder
