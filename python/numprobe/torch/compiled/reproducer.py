"""Writes a script that compiles a few nodes without numprobe, for a bug report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from numprobe._native import Flaw
from numprobe.replay.script import Expression, preamble
from numprobe.torch.compiled.pieces import Values
from numprobe.torch.compiled.stored_graph import Node
from numprobe.torch.replay import TorchKernels

_HEAD = """\
from pathlib import Path

import torch
import torch._functorch.config
import torch._inductor.config

# The compiler's caches do not notice that a lowering or a decomposition has changed.
torch._inductor.config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = False
device = torch.device(sys.argv[1] if len(sys.argv) > 1 else {device!r})
*inputs, exact = torch.load(Path(__file__).with_name("tensors.pt"), device, weights_only=True)
"""
_VERDICT = """

def distance(function):
    result = function(*inputs)[{place}].cpu().to(torch.complex128)
    right = exact.cpu().to(torch.complex128)
    ordinary = right.abs() < 1e30
    if not result[~ordinary].abs().nan_to_num(inf).ge(6e4).all():
        return inf
    return float((result - right)[ordinary].norm() / right[ordinary].norm().clamp(min=1e-300))


eager, compiled = distance(nodes), distance(torch.compile(nodes, options={options!r}))
print(f"Relative distance from float64: eager {{eager:.3g}}, compiled {{compiled:.3g}}")
sys.exit(not compiled <= {limit})
"""


def write_reproducer(
    folder: Path,
    nodes: Sequence[tuple[Node, str]],
    inputs: Values,
    outputs: Sequence[int],
    exact: tuple[int, torch.Tensor],
    flaw: Flaw,
    options: Mapping[str, int],
    kernels: TorchKernels,
    imports: Sequence[str],
    has_references: bool,
) -> Path:
    """Each node comes with where it is from. ``exact`` is the flawed value, and its reference."""

    def setting(text: str) -> Expression:
        value = kernels.setting(text, False)
        return Expression("device" if isinstance(value, torch.device) else str(value))

    text = preamble(flaw.reason, _HEAD.format(device=kernels.device), imports, has_references)
    text += f"\n\ndef nodes({', '.join(map(_name, inputs))}):\n"
    for node, origin in nodes:
        args, kwargs = node.arguments(lambda number: Expression(_name(number)), setting)
        words = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
        results = node.results
        names = (
            f"[{', '.join(map(_name, results))}]" if isinstance(results, list) else _name(results)
        )
        text += f"    # {' '.join(f'{origin}: {node.code}'.split()).rstrip(':')}\n"
        text += f"    {names} = torch.ops.{node.op}({', '.join(words)})\n"
    text += f"    return [{', '.join(map(_name, outputs))}]\n"
    # Where single elements are wrong, the norm may be within its limit.
    limit = flaw.limit or (flaw.error or 0) * 0.9
    text += _VERDICT.format(
        place=outputs.index(exact[0]),
        options=dict(options),
        limit=repr(limit) if limit else "4 * eager",
    )
    folder.mkdir(parents=True, exist_ok=True)
    kernels.save(folder, [*inputs.values(), exact[1]])
    (folder / "reproduce.py").write_text(text, encoding="utf-8")
    return folder / "reproduce.py"


def _name(number: int | None) -> str:
    return "_" if number is None else f"v{number}"
