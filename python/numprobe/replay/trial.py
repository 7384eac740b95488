"""Runs one case on the device and as the reference, for the engine to judge."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from typing import Any

from numprobe._native import Replayer
from numprobe.replay.kernels import Call, CannotReplay, HostTensor, Kernels, Tensor, obstacle_of

_RECORDED, _WIDE = 0, 1
_NUDGED = range(2, 8)


class Trial:
    def __init__(
        self, case: Replayer, kernels: Kernels, references: Mapping[str, Callable[..., Any]]
    ) -> None:
        self._case = case
        self._kernels = kernels
        self._own_reference = references.get(case.name)
        #: Whether the reference is only the same kernel in a wider type.
        self.is_own_reference = self._own_reference is None and kernels.is_custom(case.name)
        # Those of a dump tell what a primitive was constructed with.
        results = case.recorded() | (case.kept_results() if case.entry else {})
        self._recorded = {label: HostTensor(*form) for label, form in results.items()}
        self._alive: list[object] = []
        self.results: dict[str, Tensor] = {}
        self.reference: dict[str, Tensor] = {}
        #: The label of the result that is wrong, and why.
        self.flaw: tuple[str, str] | None = None
        kernels.round_kernels_to(*case.kernel_roundoffs)

    def call(self, form: int = _RECORDED) -> Call:
        kernels, wide = self._kernels, form != _RECORDED

        def value_of(kind: str, given: Any) -> object:
            if kind == "tensor":
                return kernels.tensor(HostTensor(*given), wide)
            return _setting(kernels, given, wide) if kind == "setting" else given

        values = {(*path,): value_of(*rest) for path, *rest in self._case.values(False, form)}
        own = self._own_reference if wide else None
        call = kernels.bind(self._case.name, _nested(values, True), self._recorded, wide, own)
        gradients = [value_of(*rest) for _, *rest in self._case.values(True, form)]
        return kernels.backward_of(call, gradients) if gradients else call

    def run(self) -> None:
        """Raises CannotReplay if the device or the reference cannot run it."""
        kernels, obstacle = self._kernels, None
        again: dict[str, Tensor] = {}
        try:
            call = self.call()
            self.results, again = kernels.run(call, False), kernels.run(call, False)
        except Exception as error:
            self.results, obstacle = {}, obstacle_of(f"it does not run on {kernels.device}", error)
        try:
            self.reference = kernels.run(self.call(_WIDE), True)
        except Exception as error:
            what = "it has no reference" if self._own_reference is None else "your reference fails"
            raise obstacle or obstacle_of(what, error) from error
        runs = [*map(self._described, (self.results, again, self.reference))]
        self.flaw = self._case.judge(runs[0], runs[1], runs[2], [])
        if self.flaw is not None:
            self.flaw = self._case.judge(runs[0], runs[1], runs[2], self._nudged())
        if obstacle is not None:
            raise obstacle
        if not self.results.keys() & self.reference.keys():
            raise CannotReplay("it returns no tensor")

    def _nudged(self) -> list[Any]:
        runs = []
        for form in _NUDGED:
            try:
                runs.append(self._described(self._kernels.run(self.call(form), True)))
            except Exception:  # An input may have been moved out of the operator's domain.
                continue
        return runs

    def _described(self, tensors: Mapping[str, Tensor]) -> list[Any]:
        on_host = {label: self._kernels.on_host(tensor) for label, tensor in tensors.items()}
        self._alive.append(on_host)
        return [(label, description) for label, (_, description) in on_host.items()]


def _setting(kernels: Kernels, text: str, wide: bool) -> object:
    if parts := re.fullmatch(r"slice(\[(?:[-\d, ]|None)*\])", text):
        return slice(*ast.literal_eval(parts[1]))
    return ... if text == "..." else kernels.setting(text, wide)


def _nested(values: Mapping[tuple[str, ...], Any], is_top: bool = False) -> Any:
    if () in values:
        return values[()]
    parts: dict[str, dict[tuple[str, ...], Any]] = {}
    for (key, *rest), value in values.items():
        parts.setdefault(key, {})[(*rest,)] = value
    if is_top or not all(key.isdecimal() for key in parts):
        return {key: _nested(part) for key, part in parts.items()}
    positions = map(str, range(max(map(int, parts)) + 1))
    return [_nested(parts[key]) if key in parts else None for key in positions]
