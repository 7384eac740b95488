"""``python -m bench.opinfo``: how often ``numprobe check`` blames PyTorch's own CPU kernels."""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import numprobe

GOAL = 0.005


def run_sample(op: Any, sample: Any) -> None:
    results = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
    for result in results:
        if isinstance(result, torch.Tensor) and result.requires_grad:
            result.backward(torch.randn_like(result))
            return


def record(folder: Path, dtype: torch.dtype, tensors: bool, samples: int, every: int) -> None:
    work = []
    for op in op_db[::every]:
        if dtype in op.supported_dtypes("cpu") and "empty" not in op.name:
            torch.manual_seed(0)
            learns = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
            given = [*op.sample_inputs("cpu", dtype, requires_grad=learns)]
            work.append((op, given[:: max(len(given) // samples, 1)][:samples]))
    with numprobe.record(folder, tensors=tensors, overwrite=True) as run:
        for op, given in work:
            for sample in given:
                with contextlib.suppress(Exception):  # Some samples need another device.
                    run_sample(op, sample)
            run.step()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.opinfo", description=__doc__)
    parser.add_argument("--samples", type=int, default=8, help="of each operator")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth operator")
    parser.add_argument("--msprobe", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Dtype | Inputs | Calls | Checked | Alarms |\n| --- | --- | --- | --- | --- |")
    alarms, worst = [], 0.0
    with tempfile.TemporaryDirectory() as scratch:
        for dtype in (torch.float32, torch.bfloat16, torch.float16):
            for tensors in (True, False):
                record(Path(scratch), dtype, tensors, arguments.samples, arguments.every)
                result = numprobe.check(scratch, timeout=20)
                calls, checked = result.coverage["calls"], result.coverage["checked"]
                count = sum(1 + one.repeats for one in result.culprits)
                worst = max(worst, count / checked)
                row = [str(dtype)[6:], "kept" if tensors else "made", f"{calls:,}", f"{checked:,}"]
                print(f"| {' | '.join(row)} | {count} ({count / checked:.2%}) |", flush=True)
                alarms += [(*row[:2], one) for one in result.culprits]
    for name, inputs, one in alarms:
        print(f"- {name}, {inputs}: {one.op} x{1 + one.repeats}: {one.reason}")
    return int(worst >= GOAL)


if __name__ == "__main__":
    sys.exit(main())
