"""Score following a golden run. Exits 1 if a goal is missed."""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torch import nn

import numprobe
from bench.architectures.models import HELD_OUT, TUNED
from bench.following import faults, networks, quantised
from bench.speed import workloads

#: A title, the figure, the goal, and whether it is met.
Row = tuple[str, str, str, bool]
_PARTS = ("faults", "networks", "quantised", "cost")
_KINDS = {
    "forward": ("A fault in forward is named", 0.95),
    "backward": ("A fault in backward is named", 0.95),
    "three": ("Three faults are all named", 0.95),
    "inner": ("A fault in any operator inside a module is named", 0),
    "healthy": ("Healthy runs pass", 0.95),
}


def _faults(options: argparse.Namespace, folder: Path) -> Iterator[Row]:
    architectures = [
        architecture
        for name, half in (("tuned", TUNED), ("held-out", HELD_OUT))
        for architecture in half
        if {name, architecture.name} & {*options.models}
    ]
    jobs = [
        (architecture, seed, folder) for architecture in architectures for seed in options.seeds
    ]
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        trials = [one for some in pool.starmap(faults.run_trials, jobs, 1) for one in some]
    for trial in trials:
        if not trial.is_right or trial.innocents:
            print(f"{'Innocents in' if trial.is_right else 'Missed'} {trial.report}\n")
    for kind, (title, goal) in _KINDS.items():
        right = [trial.is_right for trial in trials if trial.kind == kind]
        figure = f"{sum(right)} of {len(right)}"
        yield title, figure, f"{goal:.0%}" if goal else "", sum(right) >= goal * len(right)
    innocents = sum(trial.innocents > 0 for trial in trials)
    yield "Runs in which another module is blamed too", f"{innocents} of {len(trials)}", "", True


def _networks(options: argparse.Namespace, folder: Path) -> Iterator[Row]:
    for name in networks.NETWORKS:
        result = networks.follow_healthy(name, folder)
        free = result.followed["free_calls"] if result.followed else None
        figure = (
            f"`{result.verdict}`; {len(result.ranking)} modules judged, {free} calls ran freely"
        )
        is_met = result.verdict == "equivalent" and free == 0
        if not is_met:
            print(result)
        yield f"Healthy {name} in bfloat16", figure, "a pass", is_met


def _quantised(options: argparse.Namespace, folder: Path) -> Iterator[Row]:
    found = quantised.agreement(folder)
    yield "SmolLM2 in int8: rank correlation with harm", f"{found.correlation:.2f}", "", True
    yield f"... of the {found.top} most harmful, as near the top", str(found.shared), "", True
    yield (
        "... place of one layer in 4 bits",
        str(found.place_of_coarse),
        "1",
        found.place_of_coarse == 1,
    )


@contextlib.contextmanager
def _other_low_bits(model: nn.Module) -> Iterator[None]:
    """Equal tensors need no replacing, so each layer's result gets another rounding."""
    layers = [module for module in model.modules() if not [*module.children()]]
    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda *given: given[2] * (1 + 2**-23)))
        yield


def _cost(options: argparse.Namespace, folder: Path) -> Iterator[Row]:
    golden, target = workloads.build("gpt2"), workloads.build("gpt2", nudged=True)
    with numprobe.record(folder / "gpt2", golden.model, for_follow=True):
        golden.step()
    weights = golden.model.state_dict()

    def followed() -> None:
        with numprobe.record(folder / "next", target.model, follow=folder / "gpt2", overwrite=True):
            target.step()

    ratios = []
    for _ in range(7):
        target.model.load_state_dict({name: x * (1 + 2**-23) for name, x in weights.items()})
        with _other_low_bits(target.model):
            ratios.append(workloads.seconds(followed) / workloads.seconds(target.step))
    ratio = statistics.median(ratios)
    size = sum(file.stat().st_size for file in (folder / "gpt2").iterdir())
    yield "A followed step of GPT-2, against a plain one", f"{ratio:.2f}x", "3x", ratio <= 3
    yield "What its golden step keeps", f"{size / 1e9:.2f} GB", "", True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.following", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=_PARTS, default=_PARTS)
    add("--models", nargs="+", default=["held-out"], help="architectures, 'tuned' or 'held-out'")
    add("--seeds", type=int, nargs="+", default=[20, 21], metavar="N", help="default: 20 21")
    add("--keep", type=Path, metavar="DIR", help="keep the runs here")
    options = parser.parse_args()
    parts = dict(zip(_PARTS, (_faults, _networks, _quantised, _cost), strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        rows = [row for part in options.only for row in parts[part](options, folder)]
    print("| | numprobe | Goal |\n| --- | --- | --- |")
    for title, figure, goal, is_met in rows:
        print(f"| {title} | {figure} | {goal}{'' if is_met else ': missed'} |")
    return 0 if all(row[3] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
