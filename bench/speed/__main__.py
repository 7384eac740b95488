"""``python -m bench.speed``: prints a Markdown table, and exits 1 if a goal is missed."""

from __future__ import annotations

import argparse
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numprobe
from bench.speed import recording, scale
from bench.speed.drop_in import PROGRAM, compare_seconds, run_worker
from bench.speed.workloads import Decoding, build, seconds

HEAP_LIMIT = 256 << 20


class Row(NamedTuple):
    work: str
    ours: str
    goal: str = ""
    is_met: bool = True
    theirs: str = ""


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def recording_rows(scratch: Path, msprobe: Path | None) -> Iterator[Row]:
    for name, title, goal, rounds in (
        ("gpt2", "GPT-2 124M, batch 2x128", 1.08, 8),
        ("llama", "Llama of 4 layers, hidden 256, batch 2x64", 1.25, 40),
        ("llama-1k", "the same Llama with a vocabulary of 1,000", 1.45, 60),
    ):
        workload = build(name)
        ratio = recording.slowdown(workload, scratch / name, rounds)
        theirs = msprobe and run_worker(
            msprobe, name, "statistics", scratch / f"ms-{name}", max(rounds // 5, 3)
        )
        yield Row(
            f"Record {title}",
            f"{ratio:.2f}x",
            f"{goal:.2f}x",
            ratio <= goal,
            f"{theirs:.1f}x" if theirs else "",
        )
    with recording.through_dispatch_mode():
        ratio = recording.slowdown(workload, scratch / "mode", 30)
        by_mode = recording.added_microseconds(scratch / "tiny")
    yield Row("... with the dispatch mode", f"{ratio:.2f}x")
    added = recording.added_microseconds(scratch / "tiny")
    yield Row(
        "Time added for an operator on tiny tensors; share of the dispatch mode's",
        f"{added:.1f} µs; {added / by_mode:.0%}",
        "25%",
        added <= by_mode / 4,
    )
    ratio = recording.slowdown(Decoding.of_smollm(), scratch / "decoding", 5)
    yield Row(
        "Record SmolLM2-135M decoding, 8 tokens a step", f"{ratio:.2f}x", "1.25x", ratio <= 1.25
    )
    ratio = recording.slowdown(build("llama"), scratch / "portable", 5, summaries="operators")
    yield Row(
        'Record the small Llama with `summaries="operators"`', f"{ratio:.1f}x", "6x", ratio <= 6
    )
    ratio = recording.unselected_slowdown(workload, scratch / "idle", 400)
    yield Row("Steps that are not selected (that Llama)", f"{ratio:.3f}x", "1.01x", ratio <= 1.01)


def summary_rows(scratch: Path, _: Path | None) -> Iterator[Row]:
    speed, share, times = recording.summary_speed(scratch / "summary")
    yield Row(
        "Summary of 256 MB, one core: share of a plain read",
        f"{share:.0%} ({speed:.1f} GB/s)",
        "80%",
        share >= 0.8,
    )
    yield Row("... against torch's max, min, mean and norm", f"{times:.1f}x", "3x", times >= 3)


def compare_within_heap(golden: Path, target: Path) -> None:
    """The limit counts all private memory, and not the mapped runs."""
    subprocess.run(
        [PROGRAM, "compare", golden, target],
        check=True,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (HEAP_LIMIT, HEAP_LIMIT)),
    )


def disk_rows(scratch: Path, msprobe: Path | None) -> Iterator[Row]:
    size = megabytes(recording.record_one_step(build("gpt2"), scratch / "summaries", False))
    dumped = scratch / "ms-gpt2" / "step0"
    yield Row(
        "One GPT-2 step on disk",
        f"{size:.2f} MB",
        "2 MB",
        size < 2,
        f"{megabytes(dumped):.2f} MB" if dumped.exists() else "",
    )

    runs = [
        recording.record_one_step(build("gpt2", nudged), scratch / f"run{nudged}", True)
        for nudged in (False, True)
    ]
    size = megabytes(runs[0])
    time = sorted(seconds(lambda: compare_within_heap(*runs)) for _ in range(3))[1]
    if msprobe is None:
        yield Row("... with all tensors", f"{size / 1e3:.2f} GB")
        yield Row("Compare two such steps, within 256 MB of heap", f"{time:.2f} s")
        return
    for run in runs:
        shutil.rmtree(run)
    run_worker(msprobe, "gpt2", "tensor", scratch / "golden", 1)
    run_worker(msprobe, "gpt2", "tensor", scratch / "target", 1, "nudged")
    their_size = megabytes(scratch / "golden")
    yield Row(
        "... with all tensors",
        f"{size / 1e3:.2f} GB",
        "half",
        size <= their_size / 2,
        f"{their_size / 1e3:.2f} GB",
    )
    dumps = scratch / "golden", scratch / "target"
    their_time = compare_seconds(msprobe, *dumps, scratch / "result")
    ratio = their_time / time
    yield Row(
        "Compare two such steps, within 256 MB of heap",
        f"{time:.2f} s ({ratio:.0f}x)",
        "60x",
        ratio >= 60,
        f"{their_time:.0f} s",
    )
    yield compare_row("msprobe's own two dumps of them", dumps, their_time, 60)


def compare_row(what: str, dumps: tuple[Path, Path], their_time: float, goal: int) -> Row:
    time = compare_seconds(None, *dumps, dumps[0].with_suffix(".result"))
    ratio = their_time / time
    ours, theirs = f"{time:.2f} s ({ratio:.0f}x)", f"{their_time:.1f} s"
    return Row(f"`numprobe msprobe compare` on {what}", ours, f"{goal}x", ratio >= goal, theirs)


def drop_in_rows(scratch: Path, msprobe: Path | None) -> Iterator[Row]:
    if msprobe is None:
        return
    for name, title, rounds in (("gpt2", "GPT-2", 5), ("llama", "the Llama", 25)):
        ours, theirs = (
            run_worker(python, name, "statistics", scratch / f"api-{name}{bool(python)}", rounds)
            for python in (None, msprobe)
        )
        share = (ours - 1) / (theirs - 1)
        work = f"Record {title} through msprobe's interface at level mix"
        yield Row(work, f"{ours:.2f}x ({share:.0%} of its)", "25%", share <= 0.25, f"{theirs:.1f}x")
    for name, task, title, goal in (
        ("llama", "tensor", "tensors of the Llama", 60),
        ("llama-deep", "statistics", "statistics of a Llama of 128 layers", 50),
    ):
        dumps = scratch / f"{task}-golden", scratch / f"{task}-target"
        run_worker(msprobe, name, task, dumps[0], 1)
        run_worker(msprobe, name, task, dumps[1], 1, "nudged")
        their_time = compare_seconds(msprobe, *dumps, scratch / f"{task}-result")
        yield compare_row(title, dumps, their_time, goal)


def check_rows(scratch: Path, _: Path | None) -> Iterator[Row]:
    workload = build("gpt2")
    plain = statistics.median(seconds(workload.step) for _ in range(5))
    run = recording.record_one_step(workload, scratch / "checked", False)
    command = [PROGRAM, "check", run]
    time = statistics.median(
        seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(3)
    )
    ours = f"{time / plain:.1f} steps ({time:.1f} s)"
    yield Row("`numprobe check` on one GPT-2 step", ours, "10 steps", time <= 10 * plain)


def scaling_rows(scratch: Path, _: Path | None) -> Iterator[Row]:
    def compare_time(turns: int) -> float:
        runs = [
            recording.record_loop(scratch / f"loop{turns}{side}", turns, side)
            for side in (False, True)
        ]
        return min(seconds(lambda: numprobe.assert_equivalent(*runs)) for _ in range(3))

    short, long = compare_time(2_000), compare_time(20_000)
    yield Row(
        "Compare 100,000 calls of other structure, against a tenth of them",
        f"{long / short:.1f}x ({long:.1f} s)",
        "12x",
        long / short <= 12,
    )
    ratio = scale.last_against_first(scratch / "steps", 10_000)
    yield Row(
        "Compare the last of 10,000 steps, against the first", f"{ratio:.1f}x", "2x", ratio <= 2
    )
    for what, size in scale.SIZES.items():
        costs = scale.costs(scratch / "scale", what, size)
        for command, (tenth, whole) in costs.items():
            ratio = whole.seconds / tenth.seconds
            memory = f"{tenth.megabytes:.0f} to {whole.megabytes:.0f} MB"
            yield Row(
                f"`{command}` on {size:,} {what}, against a tenth",
                f"{ratio:.1f}x ({whole.seconds:.2f} s, {memory})",
                "12x, 1 GB",
                ratio <= 12 and whole.megabytes < 1000,
            )


def monitor_rows(scratch: Path, _: Path | None) -> Iterator[Row]:
    ratio = recording.monitor_slowdown(build("gpt2"), scratch / "monitor", 21)
    work = "Monitor gradients and weights of GPT-2, with AdamW"
    yield Row(work, f"{ratio:.3f}x", "1.03x", ratio <= 1.03)


def main() -> int:
    parts = {
        "recording": recording_rows,
        "summary": summary_rows,
        "disk": disk_rows,
        "drop-in": drop_in_rows,
        "check": check_rows,
        "monitor": monitor_rows,
        "scaling": scaling_rows,
    }
    parser = argparse.ArgumentParser(prog="python -m bench.speed", description=__doc__)
    parser.add_argument(
        "--msprobe", type=Path, metavar="PYTHON", help="an interpreter that has msprobe"
    )
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    arguments = parser.parse_args()
    print("| Work | numprobe | Goal | msprobe |\n| --- | --- | --- | --- |")
    all_met = True
    with tempfile.TemporaryDirectory() as scratch:
        for part in arguments.only:
            for row in parts[part](Path(scratch), arguments.msprobe):
                goal = row.goal + ("" if row.is_met else ": missed")
                print(f"| {row.work} | {row.ours} | {goal} | {row.theirs} |", flush=True)
                all_met = all_met and row.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
