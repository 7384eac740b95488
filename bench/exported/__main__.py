"""Hold ONNX exports against PyTorch, and time their recording. Exits 1 if a goal is missed."""

from __future__ import annotations

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.transformers.float16 import convert_float_to_float16

import numprobe
from bench.exported import models
from bench.speed.workloads import seconds

_SUBJECTS = {"MiniLM": models.minilm, "SmolLM2": models.smollm, "ResNet-50": models.resnet}
_MOST_SLOWDOWN = 2


def _answers(folder: Path) -> bool:
    print("| Model | Healthy pairs that pass | Faults placed |\n| --- | --- | --- |")
    is_met, golden, target = True, folder / "golden", folder / "target"
    for name, build in _SUBJECTS.items():
        subject, healthy, placed = build(), [], []
        with torch.no_grad(), numprobe.record(golden, subject.model, overwrite=True):
            subject.model(**subject.inputs)
        for dynamo, fault in itertools.product((False, True), (None, *subject.faults)):
            file = models.export(subject, folder / "model.onnx", dynamo, fault)
            forms = [file] if fault else [file, _in_float16(file)]
            for form, level in itertools.product(forms, (None, "all")):
                numprobe.onnx.record(
                    target, form, subject.inputs, optimization=level, overwrite=True
                )
                result = numprobe.compare(golden, target)
                module = result.culprit.module if result.culprit else ""
                is_right = (
                    module.startswith(f"model.{fault.module}")
                    if fault
                    else result.verdict == "equivalent"
                )
                (placed if fault else healthy).append(is_right)
                if not is_right:
                    print(f"{name}, {form.name}, {dynamo=}, {level=}:\n{result}", file=sys.stderr)
        shares = " | ".join(f"{sum(rights)} of {len(rights)}" for rights in (healthy, placed))
        print(f"| {name} | {shares} |", flush=True)
        is_met &= all(healthy + placed)
    return is_met


def _in_float16(file: Path) -> Path:
    half = file.with_name("float16.onnx")
    onnx.save(convert_float_to_float16(onnx.load(file), keep_io_types=True), half)
    return half


def _slowdowns(folder: Path, file: Path, inputs: dict, level: str) -> tuple[float, float]:
    """Of a step that follows others, and of all from opening the model to the end of one step."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = numprobe.onnx.sessions.LEVELS[level]
    # Else the idle session's threads would take the cores from the other's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    plain, steps = onnxruntime.InferenceSession(file, options), []

    def batches() -> Iterator[dict]:
        for _ in range(12):
            alone, start = seconds(lambda: plain.run(None, inputs)), time.perf_counter()
            yield inputs
            steps.append((time.perf_counter() - start) / alone)

    def record(given: object) -> None:
        numprobe.onnx.record(folder, file, given, sess_options=options, overwrite=True)

    record(batches())
    wholes = [
        seconds(lambda: record(inputs))
        / seconds(lambda: onnxruntime.InferenceSession(file, options).run(None, inputs))
        for _ in range(3)
    ]
    return statistics.median(steps[2:]), statistics.median(wholes)


def _costs(folder: Path) -> bool:
    print("| Model | Optimisation | A step | One call |\n| --- | --- | --- | --- |")
    is_met = True
    for name, build in _SUBJECTS.items():
        subject = build()
        shape = (4, 3, 224, 224) if name == "ResNet-50" else (4, 128)
        inputs = {key: one.new_ones(shape) for key, one in subject.inputs.items()}
        first = next(iter(inputs))
        inputs[first] = (torch.rand(shape) * 99).to(inputs[first].dtype)
        file = models.export(subject._replace(inputs=inputs), folder / "model.onnx", False)
        arrays = {key: one.numpy() for key, one in inputs.items()}
        for level in ("disable", "extended", "all"):
            step, whole = _slowdowns(folder / "run", file, arrays, level)
            print(f"| {name} | {level} | {step:.2f}x | {whole:.2f}x |", flush=True)
            is_met &= step <= _MOST_SLOWDOWN
    return is_met


def main() -> int:
    parts = {"answers": _answers, "costs": _costs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    chosen = parser.parse_args().only
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        are_met = [parts[name](Path(folder)) for name in chosen]
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
