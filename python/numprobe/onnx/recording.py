"""``numprobe.onnx.record``."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import onnxruntime  # type: ignore[import-untyped]

from numprobe import _native, operator_rules
from numprobe.adapter import Guard
from numprobe.onnx.adapter import ArrayBridge, StepWriter
from numprobe.onnx.model import Model
from numprobe.onnx.sessions import Sessions
from numprobe.options import Names, StrPath, encode


def record(
    dir: StrPath,
    model: object,
    inputs: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    providers: Sequence[Any] | str | None = None,
    *,
    optimization: Literal["disable", "basic", "extended", "all"] | None = None,
    sess_options: Any = None,
    tensors: bool | Names = False,
    include: Names | None = None,
    exclude: Names | None = None,
    keep_nonfinite: int = 0,
    overwrite: bool = False,
) -> list[Any]:
    """Run an ONNX model, and record every node and initializer into the folder ``dir``.

    Args:
        model: A path, an ``onnx.ModelProto``, or its bytes. External data needs the path.
        inputs: Arrays or tensors by the model's names for them. Several dicts are one step each.
        providers: As for ``onnxruntime.InferenceSession``. By default the CPU's.
        optimization: Record the nodes that ONNX Runtime makes at this level. By default they are
            recorded as written, and the first step's results are those of the level "all".
        sess_options: Your ``onnxruntime.SessionOptions``. Its level counts as ``optimization``.
        tensors, include, exclude, keep_nonfinite, overwrite: As for ``numprobe.record``.

    Returns:
        The model's results as ``InferenceSession.run`` gives them, of the last step.

    Raises:
        ValueError: The model, an input, a provider or an option is wrong.
        FileExistsError: ``dir`` holds a run and ``overwrite`` is false.
    """
    chosen = {"tensors": tensors, "include": include, "exclude": exclude}
    options = encode({**chosen, "keep_nonfinite": keep_nonfinite, "overwrite": overwrite})
    _native.check_options(options)
    written = Model(model)
    is_one = isinstance(inputs, (Mapping, str)) or hasattr(inputs, "dtype")
    batches = map(written.checked_inputs, [inputs] if is_one else inputs)
    first = next(batches, None)
    if first is None:
        raise ValueError("inputs is empty.")
    with tempfile.TemporaryDirectory(prefix="numprobe-") as scratch:
        sessions = Sessions(
            written, Path(scratch), optimization, sess_options, providers=_checked(providers)
        )
        capture = _native.Capture(Path(dir), options, 0, 1, ArrayBridge())
        is_interrupted = True
        try:
            capture.add_fact("framework", f"ONNX Runtime {onnxruntime.__version__}")
            capture.add_fact("providers", ", ".join(sessions.providers))
            capture.add_fact("graph optimization", sessions.level)
            operator_rules.store_in(capture)
            writer = StepWriter(capture, written, sessions.seen)
            for step, batch in enumerate(itertools.chain([first], batches)):
                if step > 0:
                    capture.next_step()
                plain, values = sessions.plain_results(batch), sessions.all_values(batch)
                with Guard(capture):
                    writer.write(batch, values, plain)
            is_interrupted = False
        finally:
            capture.close(is_interrupted)
    return plain or [values[one.name] for one in written.graph.output]


def _checked(providers: Sequence[Any] | str | None) -> list[Any]:
    """ONNX Runtime would go on without one that it lacks."""
    given = (
        [providers] if isinstance(providers, str) else [*(providers or ["CPUExecutionProvider"])]
    )
    available = onnxruntime.get_available_providers()
    for name in (one if isinstance(one, str) else one[0] for one in given):
        if name not in available:
            raise ValueError(f"This ONNX Runtime has no provider {name!r}. It has {available}.")
    return given
