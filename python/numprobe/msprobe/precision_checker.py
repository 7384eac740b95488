"""``PrecisionChecker``: chosen modules under ``torch.compile``, against their eager selves."""

from __future__ import annotations

import copy
import csv
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from numprobe.gradients import leaves
from numprobe.options import StrPath
from numprobe.patch import Patch, turn
from numprobe.torch import private, versions
from numprobe.torch.tensors import local_tensor

__all__ = ["CompareResult", "ModuleDiff", "PrecisionChecker", "TensorDiff"]

_RELATIVE_TOLERANCE = 1e-3
_CHECKS = ("fwd_input", "fwd_output", "grad_input", "grad_output")
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)

Forward = Callable[..., Any]
#: The tensors of each check, over all calls of a module.
Seen = dict[str, list[Any]]


@dataclasses.dataclass
class TensorDiff:
    max_abs: float
    mean_abs: float
    max_rel: float
    allclose: bool
    shape: tuple[int, ...]


@dataclasses.dataclass
class ModuleDiff:
    name: str
    fwd_input: list[TensorDiff] | None = None
    fwd_output: list[TensorDiff] | None = None
    grad_input: list[TensorDiff] | None = None
    grad_output: list[TensorDiff] | None = None
    #: Why it was not compared.
    note: str = ""

    def checks(self) -> Iterator[tuple[str, int, TensorDiff]]:
        for check in _CHECKS:
            for position, diff in enumerate(getattr(self, check) or ()):
                yield check, position, diff


@dataclasses.dataclass
class CompareResult:
    #: NaN after a single pass, which runs no whole eager model.
    loss_eager: float
    loss_compiled: float
    diffs: list[ModuleDiff]
    cast_dtype: torch.dtype | None = None

    @property
    def loss_diff(self) -> float:
        return abs(self.loss_eager - self.loss_compiled)

    @property
    def all_pass(self) -> bool:
        """False also if nothing was compared."""
        outcomes = [diff.allclose for module in self.diffs for _, _, diff in module.checks()]
        return bool(outcomes) and all(outcomes)


def _tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def _snapshot(tensor: torch.Tensor) -> torch.Tensor:
    tensor = local_tensor(tensor.detach()).to("cpu", copy=True)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _difference(eager: Any, compiled: Any, tolerance: float) -> TensorDiff:
    """Either is None where its side has no such tensor."""
    if eager is None or compiled is None or eager.shape != compiled.shape:
        shape = tuple((compiled if eager is None else eager).shape)
        return TensorDiff(math.inf, math.inf, math.inf, False, shape)
    eager, compiled = eager.double(), compiled.double()
    is_same = (eager == compiled) | (eager.isnan() & compiled.isnan())
    if is_same.all():
        return TensorDiff(0.0, 0.0, 0.0, True, tuple(eager.shape))
    error = (eager - compiled).abs().masked_fill(is_same, 0)
    relative = (error / (eager.abs() + 1e-8)).masked_fill(is_same, 0)
    is_close = torch.allclose(compiled, eager, _RELATIVE_TOLERANCE, tolerance, equal_nan=True)
    figures = error.max().item(), error.mean().item(), relative.max().item()
    return TensorDiff(*figures, is_close, tuple(eager.shape))


def _try_out(module: nn.Module, forward: Forward, arguments: Any) -> Seen:
    """Runs it on copies, with a fixed random gradient, and leaves no trace in the model."""
    originals = {id(tensor): tensor for tensor in _tensors_in(arguments)}
    wants_gradient = torch.is_grad_enabled()
    inputs = {
        key: tensor.detach().requires_grad_(wants_gradient and tensor.is_floating_point())
        for key, tensor in originals.items()
    }
    # Other objects, such as a cache of keys and values, are copied whole.
    args, kwargs = copy.deepcopy(arguments, {key: one.clone() for key, one in inputs.items()})
    buffers = [(buffer, buffer.detach().clone()) for buffer in module.buffers()]
    try:
        with versions.kept_generators():
            outputs = _tensors_in(forward(*args, **kwargs))
            seen: Seen = {"fwd_output": [*map(_snapshot, outputs)]}
            sources = [tensor for tensor in inputs.values() if tensor.requires_grad]
            results = [tensor for tensor in outputs if tensor.requires_grad]
            if sources and results:
                generator = torch.Generator().manual_seed(0)
                seeds = [torch.randn(one.shape, generator=generator).to(one) for one in results]
                gradients = torch.autograd.grad(results, sources, seeds, allow_unused=True)
                seen["grad_input"] = [
                    _snapshot(torch.zeros_like(source) if gradient is None else gradient)
                    for source, gradient in zip(sources, gradients)
                ]
    finally:
        for buffer, content in buffers:
            buffer.data.copy_(content)
    return seen


def _watching(seen: Seen, with_inputs: bool, forward: Forward) -> Forward:
    def listen(check: str, tensors: Iterable[torch.Tensor]) -> None:
        gradients = seen.setdefault(check, [])
        for tensor in (tensor for tensor in tensors if tensor.requires_grad):
            position = len(gradients)
            gradients.append(None)

            def keep(gradient: torch.Tensor | None, position: int = position) -> None:
                gradients[position] = None if gradient is None else _snapshot(gradient)

            seen.setdefault("hooks", []).append(tensor.register_hook(keep))

    def watched(*args: Any, **kwargs: Any) -> Any:
        inputs = _tensors_in((args, kwargs))
        if with_inputs:
            seen.setdefault("fwd_input", []).extend(map(_snapshot, inputs))
        listen("grad_input", inputs)
        result = forward(*args, **kwargs)
        seen.setdefault("fwd_output", []).extend(map(_snapshot, _tensors_in(result)))
        listen("grad_output", _tensors_in(result))
        return result

    return watched


class PrecisionChecker:
    """Compiles the modules that are marked, and holds each against its eager form.

    Args:
        backend: As ``torch.compile`` takes it.
        threshold: The absolute tolerance. The relative one is 0.001.
        dump_graphs: Write each captured graph as a file in ``graph_dir``.
        cast_dtype: Run the marked modules under autocast to this, on both sides.
        capture_input: With two passes, also compare what each module is given.
        single_pass: Compare within one run, on equal inputs. Otherwise the model runs twice.
    """

    def __init__(
        self,
        backend: str | Callable[..., Any] = "aot_eager",
        threshold: float = 1e-4,
        dump_graphs: bool = False,
        graph_dir: StrPath = "./graph_dump",
        cast_dtype: torch.dtype | None = None,
        capture_input: bool = True,
        single_pass: bool = True,
    ) -> None:
        self.backend = backend
        self.threshold = threshold
        self.dump_graphs = dump_graphs
        self.graph_dir = graph_dir
        self.cast_dtype = cast_dtype
        self.capture_input = capture_input
        self.single_pass = single_pass
        self._wrapped: set[nn.Module] = set()
        self._ignored: set[nn.Module] = set()
        self._labels: dict[nn.Module, str] = {}
        self._patches: list[Patch] = []
        self._diffs: dict[str, ModuleDiff] = {}
        self._is_comparing = False
        self._graphs = 0
        self._loss = math.nan

    def wrap(self, module: nn.Module, name: str | None = None) -> nn.Module:
        """Mark it to be compiled as one unit. ``name`` replaces its path in the report."""
        self._wrapped.add(module)
        if name:
            self._labels[module] = name
        return module

    def wrap_by_policy(self, model: nn.Module, module_types: Sequence[type]) -> nn.Module:
        self._wrapped.update(one for one in model.modules() if isinstance(one, (*module_types,)))
        return model

    def wrap_all_children(self, model: nn.Module, depth: int = 1) -> nn.Module:
        """Mark the modules ``depth`` levels below the children. Containers are no level."""
        for child in model.children():
            if isinstance(child, _CONTAINERS):
                self.wrap_all_children(child, depth)
            elif depth > 0 and [*child.children()]:
                self.wrap_all_children(child, depth - 1)
            else:
                self.wrap(child)
        return model

    def ignore(self, module: nn.Module) -> nn.Module:
        """Leave it and its parts out of the verdict."""
        self._ignored.update(module.modules())
        return module

    def ignore_by_policy(self, model: nn.Module, module_types: Sequence[type]) -> nn.Module:
        for module in model.modules():
            if isinstance(module, (*module_types,)):
                self.ignore(module)
        return model

    def install(self, model: nn.Module) -> nn.Module:
        """Compile the marked modules in place, and compare their calls until ``collect``."""
        if not self.single_pass:
            raise RuntimeError("install needs single_pass=True. With two passes, call compare.")
        self._install(model, model)
        return model

    def record_loss(self, loss: torch.Tensor | float) -> None:
        self._loss = float(loss.detach() if isinstance(loss, torch.Tensor) else loss)

    def collect(self, loss: torch.Tensor | float | None = None) -> CompareResult:
        """End the comparison that ``install`` began. The modules stay compiled."""
        if not self._patches:
            raise RuntimeError("Call install first.")
        if loss is not None:
            self.record_loss(loss)
        self._is_comparing = False
        return self._result(math.nan)

    def compare(self, fn: Callable[[nn.Module], Any], model: nn.Module) -> CompareResult:
        """Run ``fn``, which returns a loss, on copies of the model."""
        if self.single_pass:
            twin = copy.deepcopy(model)
            self._install(model, twin)
            return self.collect(fn(twin))
        units = self._begin(model)
        with versions.kept_generators():
            eager = self._run_whole(fn, model, units, is_compiled=False)
        loss_eager = self._loss
        with versions.kept_generators():
            compiled = self._run_whole(fn, model, units, is_compiled=True)
        for path, diff in units.items():
            self._add(diff, eager[path], compiled[path])
        return self._result(loss_eager)

    def report(self, result: CompareResult, csv_path: StrPath | None = None) -> None:
        """Print the result, and write it as a sheet."""
        verdict = "PASS" if result.all_pass else "FAIL"
        losses, gap = f"compiled={result.loss_compiled:.6f}", "N/A"
        if not math.isnan(result.loss_eager):
            losses, gap = f"eager={result.loss_eager:.6f} {losses}", f"{result.loss_diff:.6e}"
        rows: list[Sequence[object]] = [("LOSS", "loss", 0, verdict, gap, "N/A", "N/A", losses, "")]
        for module in result.diffs:
            if module.note:
                rows.append((module.name, "note", 0, "SKIP", "", "", "", "", module.note))
            for check, position, diff in module.checks():
                figures = (f"{one:.6e}" for one in (diff.max_abs, diff.mean_abs, diff.max_rel))
                status = "PASS" if diff.allclose else "FAIL"
                rows.append((module.name, check, position, status, *figures, diff.shape, ""))
        header = ["module_name", "check_type", "tensor_index", "status"]
        header += ["max_abs_diff", "mean_abs_diff", "max_rel_diff", "shape", "note"]
        table = [[*map(str, row)] for row in (header, *rows)]
        widths = [max(map(len, column)) for column in zip(*table)]
        for row in table:
            print("  ".join(map(str.ljust, row, widths)).rstrip())
        tolerances = f"atol={self.threshold:g} rtol={_RELATIVE_TOLERANCE:g}"
        print(f"RESULT: {'ALL PASS' if result.all_pass else 'FAILED'} ({tolerances})")
        if not result.all_pass and self.backend == "inductor":
            print("`numprobe check` on a recording of this model names the operator in the graph.")
        if csv_path:
            with Path(csv_path).open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(table)

    def _begin(self, model: nn.Module) -> dict[str, ModuleDiff]:
        """Returns the outermost marked modules by their paths."""
        turn(self._patches, False)
        self._patches, self._diffs, self._loss = [], {}, math.nan
        units: dict[str, ModuleDiff] = {}
        for path, module in model.named_modules():
            is_inside = any(not unit or path.startswith(f"{unit}.") for unit in units)
            diff = ModuleDiff(self._labels.get(module) or path or type(module).__name__)
            if module in self._wrapped and not is_inside:
                units[path] = self._diffs[path] = diff
            if module in self._ignored and (path in units or not is_inside):
                diff.note, self._diffs[path] = "IGNORED", diff
        if not units:
            raise ValueError("No module of this model is marked. Call wrap or wrap_by_policy.")
        return units

    def _install(self, model: nn.Module, twin: nn.Module) -> None:
        for path, diff in self._begin(model).items():
            module = twin.get_submodule(path)
            self._patches.append(
                Patch(module, "forward", functools.partial(self._comparing, module, diff))
            )
        self._is_comparing = True
        turn(self._patches, True)

    def _comparing(self, module: nn.Module, diff: ModuleDiff, original: Forward) -> Forward:
        eager, compiled = self._cast(original), self._cast(self._compile(original))

        def forward(*args: Any, **kwargs: Any) -> Any:
            # A call that checkpointing repeats must save what the first one saved, and no more.
            if self._is_comparing and not diff.note and private.current_node() is None:
                try:
                    with torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda one: one):
                        sides = [_try_out(module, one, (args, kwargs)) for one in (eager, compiled)]
                    self._add(diff, *sides)
                except Exception as error:  # The run must go on.
                    diff.note = f"SKIP: it cannot be run a second time: {error!r:.200}"
            return compiled(*args, **kwargs)

        return forward

    def _run_whole(
        self,
        fn: Callable[[nn.Module], Any],
        model: nn.Module,
        paths: Iterable[str],
        is_compiled: bool,
    ) -> dict[str, Seen]:
        twin = copy.deepcopy(model)
        seen: dict[str, Seen] = {path: {} for path in paths}
        for path, own in seen.items():
            module = twin.get_submodule(path)
            forward = self._cast(self._compile(module.forward) if is_compiled else module.forward)
            module.forward = _watching(own, self.capture_input, forward)
        try:
            self.record_loss(fn(twin))
        finally:
            for hook in (hook for own in seen.values() for hook in own.pop("hooks", ())):
                hook.remove()
        return seen

    def _compile(self, original: Forward) -> Forward:
        def forward(*args: Any, **kwargs: Any) -> Any:
            return original(*args, **kwargs)

        def backend(graph: torch.fx.GraphModule, inputs: Sequence[torch.Tensor]) -> Any:
            if self.dump_graphs:
                Path(self.graph_dir).mkdir(parents=True, exist_ok=True)
                file = Path(self.graph_dir, f"__compiled_fn_{self._graphs}.Captured_Graph.py")
                file.write_text(graph.print_readable(print_output=False), encoding="utf-8")
                self._graphs += 1
            return private.compiler_named(self.backend)(graph, inputs)

        # PyTorch compiles one code object only a few times, and then runs it eagerly.
        forward.__code__ = forward.__code__.replace()
        return torch.compile(forward, backend=backend if self.dump_graphs else self.backend)

    def _cast(self, original: Forward) -> Forward:
        def forward(*args: Any, **kwargs: Any) -> Any:
            devices = [tensor.device.type for tensor in _tensors_in((args, kwargs))]
            with torch.autocast(devices[0] if devices else "cpu", self.cast_dtype):
                return original(*args, **kwargs)

        return original if self.cast_dtype is None else forward

    def _add(self, diff: ModuleDiff, eager: Seen, compiled: Seen) -> None:
        for check in () if diff.note else _CHECKS:
            pairs = itertools.zip_longest(eager.get(check, ()), compiled.get(check, ()))
            found = [
                _difference(ours, theirs, self.threshold)
                for ours, theirs in pairs
                if ours is not None or theirs is not None
            ]
            setattr(diff, check, [*(getattr(diff, check) or ()), *found] or None)

    def _result(self, loss_eager: float) -> CompareResult:
        for diff in self._diffs.values():
            if not diff.note and not [*diff.checks()]:
                diff.note = "SKIP: it was not called"
        return CompareResult(loss_eager, self._loss, [*self._diffs.values()], self.cast_dtype)
