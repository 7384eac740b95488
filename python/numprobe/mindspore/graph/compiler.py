"""Has MindSpore compile graphs with taps, and cache them apart from those without."""

from __future__ import annotations

import gc
import inspect
import re
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from mindspore import nn

from numprobe._native import Capture
from numprobe.mindspore import private
from numprobe.mindspore.anatomy import OPTIMIZERS, MindSporeAnatomy
from numprobe.mindspore.graph.taps import Taps
from numprobe.models import modules_within
from numprobe.silence import Silence

_DRAWS = re.compile("dropout.*|rand(n|int|perm)?(_like)?|bernoulli|uniform|normal|multinomial")
#: In these phases MindSpore looks a graph up by the phase alone.
_INFERENCE_PHASES = ("prefill", "increment")
GAP = "graphs recorded at their boundary only"


class _Plan:
    """How one function or cell is compiled during this recording."""

    def __init__(self, draws: bool) -> None:
        #: A graph's kernels hold the state of their random numbers, so such a graph is compiled
        #: once, with taps unless it has been compiled before, and is used for all steps.
        self.draws = draws
        self.can_be_tapped = True


class TappingCompiler:
    def __init__(self, capture: Capture, taps: Taps, silence: Silence) -> None:
        self._capture = capture
        self._taps = taps
        self._silence = silence
        self._suffix = f"#numprobe{uuid.uuid4().hex[:8]}"
        self._plans: dict[tuple[int, int], _Plan] = {}
        self._cells_in: dict[str, list[weakref.ref[Any]]] = {}  # By the graph's cache key.
        self._suffixes: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._on_miss: Callable[[], None] | None = None
        #: Told the cells that have taps, when a graph is ready to run.
        self.on_ready: Callable[[list[Any]], None] | None = None
        self.patches = (
            private.patch_jit("compile", self._wrap_jit),
            private.patch_cell_compiler(self._wrap_cell),
            private.patch_cell_cache_key(self._wrap_cache_key),
            private.patch_cache_miss(self._wrap_miss),
        )

    def _wrap_jit(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def compile(call: Any, /, *args: Any, **kwargs: Any) -> Any:
            def attempt(suffix: str) -> Any:
                private.extend_jit_cache_key(call, suffix)
                return original(call, *args, **kwargs)

            return self._compile(call.fn, call.obj, attempt)

        return compile

    def _wrap_cell(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def compile(executor: Any, cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            def attempt(suffix: str) -> Any:
                self._suffixes[cell] = suffix
                return original(executor, cell, *args, **kwargs)

            is_export = kwargs.get("phase", "").startswith("export")
            return attempt("") if is_export else self._compile(type(cell), cell, attempt)

        return compile

    def _wrap_cache_key(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def cache_key(phase: str, cell: Any) -> Any:
            suffix = self._suffixes.get(cell, "") if self._capture.is_open else ""
            return original(phase, cell) + suffix

        return cache_key

    def _wrap_miss(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def before_compiling(*args: Any) -> Any:
            on_miss, self._on_miss = self._on_miss, None
            return original(*args) if on_miss is None else on_miss()

        return before_compiling

    def _compile(self, function: Any, owner: Any, attempt: Callable[[str], Any]) -> Any:
        on_ready, self.on_ready = self.on_ready, None
        is_nested = self._silence.depth > (on_ready is not None)
        if is_nested or not self._capture.is_open or isinstance(owner, OPTIMIZERS):
            return attempt("")
        plan = self._plan_for(function, owner)
        with self._silence:
            if plan.can_be_tapped and (plan.draws or self._capture.is_active):
                result = self._compile_tapped(function, owner, plan, attempt)
            else:
                result = attempt("")
        if on_ready is not None:
            cells = (cell() for cell in self._cells_in.get(_cache_key(result), ()))
            on_ready([cell for cell in cells if cell is not None])
        return result

    def _compile_tapped(
        self, function: Any, owner: Any, plan: _Plan, attempt: Callable[[str], Any]
    ) -> Any:
        is_new = False

        def arm() -> None:
            nonlocal is_new
            is_new = True
            self._taps.arm(cell for cell in _cells_to_tap() if cell is not owner)

        self._on_miss = arm
        try:
            result = attempt("" if plan.draws else self._suffix)
        except Exception as error:
            self._taps.disarm()
            self._on_miss = None
            plan.can_be_tapped = False
            result = attempt("")  # If the fault is the user's own, this raises it.
            cause = str(error).strip().partition("\n")[0]
            self._capture.add_gap(GAP, f"{function.__name__} did not compile with taps: {cause}")
            return result
        finally:
            cells = self._taps.disarm()
            self._on_miss = None
        if is_new:
            self._cells_in[_cache_key(result)] = cells
        elif _cache_key(result) not in self._cells_in and self._capture.is_active:
            self._capture.add_gap(
                GAP,
                f"{function.__name__} draws random numbers and was compiled before the recording "
                "began; compiling it again would change them",
            )
        return result

    def _plan_for(self, function: Any, owner: Any) -> _Plan:
        key = id(getattr(function, "__code__", function)), id(owner)
        if key not in self._plans:
            is_cell = isinstance(owner, nn.Cell)
            cells = modules_within(owner, MindSporeAnatomy()) if is_cell else _cells_near(function)
            plan = self._plans[key] = _Plan(_mentions_draws(function) or any(map(_draws, cells)))
            plan.can_be_tapped = getattr(owner, "phase", "") not in _INFERENCE_PHASES
        return self._plans[key]


def _cache_key(compiled: str | tuple[str, bool]) -> str:
    return compiled if isinstance(compiled, str) else compiled[0]


def _cells_to_tap() -> list[Any]:
    """Only compiling tells which cells a function calls, so all are candidates.

    Those under a cell with its own ``bprop`` are not: MindSpore mixes up the values that it keeps
    for the backward pass if such a cell has side effects.
    """
    cells = [
        value
        for value in gc.get_objects()
        if issubclass(type(value), nn.Cell) and hasattr(value, "has_bprop")
    ]
    anatomy = MindSporeAnatomy()
    closed = {
        id(part) for cell in cells if cell.has_bprop for part in modules_within(cell, anatomy)
    }
    return [cell for cell in cells if id(cell) not in closed]


def _cells_near(function: Any) -> list[Any]:
    """The cells that a function can reach through its closure, its globals and their functions."""
    cells: list[Any] = []
    pending = [function]
    seen: set[int] = set()
    while pending and len(seen) < 10_000:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, nn.Cell):
            cells += modules_within(value, MindSporeAnatomy())
        elif inspect.isfunction(value):
            names = value.__code__.co_names if not value.__module__.startswith("mindspore") else ()
            pending += [value.__globals__.get(name) for name in names]
            pending += gc.get_referents(*(value.__closure__ or ()))
        elif isinstance(value, list | tuple):
            pending += value
    return cells


def _mentions_draws(function: Any) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and any(map(_DRAWS.fullmatch, code.co_names))


def _draws(cell: Any) -> bool:
    if type(cell).__name__.startswith("Dropout"):
        return bool(cell.training) and getattr(cell, "p", None) != 0
    # `self.dropout` is judged as the cell that it is.
    names = (
        set(inspect.unwrap(cell.construct).__code__.co_names) - dict(private.sub_cells(cell)).keys()
    )
    return bool(cell.training) and any(map(_DRAWS.fullmatch, names))
