"""Writes a script that runs one call without numprobe, for a bug report."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numprobe.replay.kernels import Call, Kernels, Tensor

_IMPORTS = "import importlib\nimport runpy\nimport sys\nfrom math import inf, nan\n"
_BEFORE_IMPORTS = """\
# The references among the imports are not needed here.
sys.modules["numprobe"] = type(sys)("numprobe")
sys.modules["numprobe"].reference = lambda operator: lambda function: function
"""
_VERDICT = """\
first, second = results()[{place}], results()[{place}]
error, spread = distance(first, t[-1]), distance(first, second)
print(f"Relative distance from the rounded right result: {{error:.3g}}")
print(f"Between two runs: {{spread:.3g}}")
sys.exit(not error <= {limit!r} or spread > 0)
"""


class Expression:
    """Text that stands as it is among literals."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def preamble(remark: str, head: str, imports: Sequence[str], has_references: bool) -> str:
    """The top of a script: what it is about, the framework's ``head``, and the user's imports."""
    loads = (
        f"runpy.run_path({name!r})"
        if name.endswith(".py")
        else f"importlib.import_module({name!r})"
        for name in imports
    )
    text = "".join(f"# {line}\n" for line in textwrap.wrap(" ".join(remark.split()), 98))
    text += "# It exits with 1 while the fault is there. Give a device as its argument.\n"
    text += _IMPORTS + head + (_BEFORE_IMPORTS if has_references else "")
    for folder_of_import in {str(Path(name).parent) for name in imports if name.endswith(".py")}:
        text += f"sys.path.append({folder_of_import!r})\n"
    return text + f"modules = [{', '.join(loads)}]\n"


def write_script(
    folder: Path,
    kernels: Kernels,
    call: Call,
    remark: str,
    imports: Sequence[str],
    expected: tuple[int, Tensor, float] | None,
    has_references: bool,
) -> Path:
    """``expected`` is a result's place, its reference, and how far from it a correct one may be."""
    tensors: list[Tensor] = []

    def literal(value: Any) -> Any:
        if kernels.is_tensor(value):
            tensors.append(value)
            return Expression(f"t[{len(tensors) - 1}]")
        if isinstance(value, dict):
            return {key: literal(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(literal, value))
        return Expression("device") if type(value).__name__ == "device" else value

    parts = [call.args, call.kwargs, [*call.written.values()], [*call.gradients]]
    running = f"return run({call.source}, {', '.join(repr(literal(part)) for part in parts)})"
    if call.context is not None:
        running = f"with {call.context[0]}:\n        {running}"
    text = preamble(remark, kernels.script_head, imports, has_references)
    text += f"\n\ndef results():\n    {running}\n\n\n"
    if expected is None:
        text += "print(results())\n"
    else:
        tensors.append(expected[1])
        text += _VERDICT.format(place=expected[0], limit=expected[2])
    folder.mkdir(parents=True, exist_ok=True)
    kernels.save(folder, tensors)
    (folder / "reproduce.py").write_text(text, encoding="utf-8")
    return folder / "reproduce.py"
