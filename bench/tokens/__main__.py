"""Compare runs of other batching token by token. Exits 1 if an answer is wrong or a goal missed."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from bench.speed import workloads
from bench.tokens import cases, costs

#: The limits were not tuned on it. It has learned positions and fused projections.
_HELD_OUT = "openai-community/gpt2"


def _answers(folder: Path) -> bool:
    is_met = True
    print("| Model | Dtype | Healthy pairs that pass | Nearest to a limit | Faults placed |")
    print("| --- | --- | --- | --- | --- |")
    for name in (cases.TUNED_ON, _HELD_OUT):
        for dtype in (torch.float32, torch.bfloat16):
            model, sequences = cases.load(name, dtype)
            healthy, faulty, nearest = [], [], 0.0
            for case in cases.cases_for(model):
                result = cases.compare(case, model, sequences, folder)
                is_right = cases.is_right(case, result, sequences)
                (healthy if case.module is None else faulty).append(is_right)
                if case.module is None and result.tokens:
                    nearest = max(nearest, result.tokens["nearest_to_limit"])
                if not is_right:
                    print(f"{case.name}:\n{result}", file=sys.stderr)
            shares = [f"{sum(rights)} of {len(rights)}" for rights in (healthy, faulty)]
            print(f"| {name} | {dtype} | {shares[0]} | {nearest:.2f} | {shares[1]} |", flush=True)
            is_met &= all(healthy + faulty)
    return is_met


def _costs(folder: Path) -> bool:
    size = costs.bytes_per_row(cases.load(cases.TUNED_ON, torch.float32)[0], folder / "size")
    rows = [("Bytes for a token at a boundary", size, 100.0)]
    for name, rounds in (("gpt2", 6), ("llama", 30)):
        ratio = costs.slowdown(workloads.build(name), folder / name, rounds)
        rows.append((f"A recorded step of {name}, against one without rows", ratio, 1.1))
    small, large = (costs.comparing(folder / "many", count) for count in (10_000, 100_000))
    rows += [
        ("Seconds to compare 100,000 tokens", large.seconds, 10),
        ("... against 10,000", large.seconds / small.seconds, 12),
        ("... and MB", large.megabytes, 1000),
    ]
    print("| | numprobe | Goal |\n| --- | --- | --- |")
    for title, figure, goal in rows:
        print(f"| {title} | {figure:.3g} | {goal:g}{'' if figure <= goal else ': missed'} |")
    return all(figure <= goal for _, figure, goal in rows)


def main() -> int:
    parts = {"answers": _answers, "costs": _costs}
    parser = argparse.ArgumentParser(prog="python -m bench.tokens", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    with tempfile.TemporaryDirectory() as folder:
        results = [parts[name](Path(folder)) for name in parser.parse_args().only]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
