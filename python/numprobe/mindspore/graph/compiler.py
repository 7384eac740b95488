"""Has MindSpore compile graphs with taps, and cache them apart from those without."""

from __future__ import annotations

import gc
import re
import uuid
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from mindspore import nn

from numprobe._native import Capture
from numprobe.mindspore import private
from numprobe.mindspore.anatomy import GRADIENT_WORK, OPTIMIZERS, MindSporeAnatomy
from numprobe.mindspore.graph.taps import Reach, Taps
from numprobe.models import modules_within
from numprobe.silence import Silence

#: Kernels that hold the state of their random numbers, and branches, whose kernels are not listed.
_MAY_DRAW = re.compile(
    rb"Dropout|Rand[^a-z]|Rand(om|n|perm)|Uniform|Normal(?!iz)|Bernoulli|Multinomial|Gamma|Poisson"
    rb"|Laplace|Exponential|Sampler|Switch|Partial"
)
#: In these phases MindSpore looks a graph up by the phase alone.
_INFERENCE_PHASES = ("prefill", "increment")
#: By the reach with which a graph did not compile.
_GAPS = {
    Reach.GRADIENTS: "graphs whose cells' gradients were not recorded (MindSpore refused taps)",
    Reach.VALUES: "graphs whose cells were not recorded (MindSpore refused taps)",
    Reach.OPTIMIZERS: "graphs recorded at their boundary only",
}
#: Compiles, or finds in the cache, under a key with this suffix.
_Attempt = Callable[[str], Any]


class _Tapped(NamedTuple):
    cells: list[weakref.ref[Any]]
    draws: bool


class TappingCompiler:
    def __init__(
        self, capture: Capture, taps: Taps, silence: Silence, reach: Reach = Reach.GRADIENTS
    ) -> None:
        self._reach = reach
        self._capture = capture
        self._taps = taps
        self._silence = silence
        self._suffix = f"#numprobe{uuid.uuid4().hex[:8]}"
        self._reaches: dict[tuple[int, int], Reach | None] = {}  # Of those that had to give way.
        self._tapped: dict[str, _Tapped] = {}  # By the graph's cache key.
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

            return self._compile(call.fn, call.obj, call, attempt)

        return compile

    def _wrap_cell(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def compile(executor: Any, cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            def attempt(suffix: str) -> Any:
                self._suffixes[cell] = suffix
                return original(executor, cell, *args, **kwargs)

            is_export = kwargs.get("phase", "").startswith("export")
            return attempt("") if is_export else self._compile(type(cell), cell, executor, attempt)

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

    def _compile(self, function: Any, owner: Any, executor: Any, attempt: _Attempt) -> Any:
        on_ready, self.on_ready = self.on_ready, None
        is_nested = self._silence.depth > (on_ready is not None)
        if is_nested or not self._capture.is_open or isinstance(owner, OPTIMIZERS):
            return attempt("")
        with self._silence:
            result, tapped = self._choose(function, owner, executor, attempt)
        if on_ready is not None:
            cells = (cell() for cell in (tapped.cells if tapped else ()))
            on_ready([cell for cell in cells if cell is not None])
        return result

    def _choose(
        self, function: Any, owner: Any, executor: Any, attempt: _Attempt
    ) -> tuple[Any, _Tapped | None]:
        """A graph with taps is a copy, unless it draws: then one graph must serve all steps."""
        key = id(getattr(function, "__code__", function)), id(owner)
        reach = self._reaches.get(key, self._reach)
        if reach is None or getattr(owner, "phase", "") in _INFERENCE_PHASES:
            return attempt(""), None
        try:
            with private.seeds_kept():
                copy = self._with_taps(owner, executor, reach, attempt, self._suffix)
        except Exception as error:
            self._reaches[key] = Reach(reach - 1) if reach else None
            result = self._choose(function, owner, executor, attempt)  # It raises the user's fault.
            if self._reaches[key] == (reach - 1 if reach else None):
                cause = next((line for line in str(error).splitlines() if line[:1].isalpha()), "")
                self._capture.add_gap(_GAPS[reach], f"{function.__name__}: {cause[:100]}")
            return result
        tapped = self._tapped.get(_cache_key(copy))
        if tapped is None or not tapped.draws:
            return copy if self._capture.is_active else attempt(""), tapped
        only = self._with_taps(owner, executor, reach, attempt, "")
        if _cache_key(only) in self._tapped or not self._capture.is_active:
            return only, tapped
        self._capture.add_gap(
            _GAPS[Reach.OPTIMIZERS],
            f"{function.__name__} may draw random numbers and was compiled before the recording "
            "began; compiling it again would change them",
        )
        return only, None

    def _with_taps(
        self, owner: Any, executor: Any, reach: Reach, attempt: _Attempt, suffix: str
    ) -> Any:
        is_new = False

        def arm() -> None:
            nonlocal is_new
            is_new = True
            self._taps.arm((cell for cell in _cells_to_tap() if cell is not owner), reach)

        self._on_miss = arm
        try:
            result = attempt(suffix)
        finally:
            cells = self._taps.disarm()
            self._on_miss = None
        if is_new:
            draws = _MAY_DRAW.search(private.listing_of(executor, _cache_key(result)))
            self._tapped[_cache_key(result)] = _Tapped(cells, draws is not None)
        return result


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
    closed |= {id(cell.grad_reducer) for cell in cells if isinstance(cell, nn.TrainOneStepCell)}
    closed |= {id(cell) for cell in cells if type(cell).__name__ in GRADIENT_WORK}
    return [cell for cell in cells if id(cell) not in closed]
