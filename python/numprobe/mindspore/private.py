"""Every private MindSpore name that numprobe relies on. tests/mindspore runs through each."""

from __future__ import annotations

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import mindspore
from mindspore import _c_expression as native
from mindspore.ops.auto_generate import gen_ops_prim

from numprobe.patch import Patch

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]

_api: Any = importlib.import_module(
    "mindspore.graph.api" if hasattr(mindspore, "graph") else "mindspore.common.api"
)
_executor = _api._pynative_executor

#: The base of all tensors. Unlike ``mindspore.Tensor`` it is quick to test for.
Tensor: Any = native.TensorPy
#: Waits for the tensor's kernel, and gives the address of its first element.
address_of: Callable[[Any], int] = Tensor._data_ptr
#: Whether operators are being noted for a backward pass.
builds_graph: Callable[[], bool] = _executor.requires_grad
wait_for_kernels: Callable[[], None] = _executor.sync
#: Older releases have no dispatch modes, and do not show their backward nodes.
HAS_OPERATORS = hasattr(mindspore, "MsDispatchMode")


notes_gradients: Callable[[], bool] = _executor.enable_grad


@contextlib.contextmanager
def noting_gradients(on: bool) -> Iterator[None]:
    before = notes_gradients()
    _executor.set_enable_grad(on)
    try:
        yield
    finally:
        _executor.set_enable_grad(before)


def node_of(tensor: Any) -> Any:
    """The backward node of the operator that made the tensor, a leaf's own, or None."""
    return tensor._grad_node if HAS_OPERATORS else None


def untracked_alias(tensor: Any) -> Any:
    """Shares its memory and not its version. A parameter's own ``data`` is the parameter."""
    return Tensor.data.__get__(tensor)


def output_index(tensor: Any) -> int:
    return int(tensor._output_index)


def node_key(node: Any) -> tuple[int, int]:
    """Tells apart the nodes of one forward pass."""
    return node._unique_id(), node._sequence_nr()


def own_parameters(cell: Any) -> Iterable[tuple[str, Any]]:
    return cell._params.items()  # type: ignore[no-any-return]


def sub_cells(cell: Any) -> Iterable[tuple[str, Any]]:
    return cell._cells.items()  # type: ignore[no-any-return]


def has_compiled_graphs() -> bool:
    return bool(_api.ms_compile_cache or any(_api.cells_compile_cache.values()))


def own_primitives(cell: Any) -> Iterable[tuple[str, Any]]:
    return getattr(cell, "_primitives", {}).items()


def operator_class(name: str) -> type | None:
    found = getattr(gen_ops_prim, name, None) or getattr(mindspore.ops.operations, name, None)
    return found if inspect.isclass(found) else None


class InOrder:
    """While installed, each operator is launched by the thread that calls it.

    Otherwise MindSpore hands it to other threads: some then bypass dispatch modes, and each wait
    for a result costs a millisecond.
    """

    def __init__(self) -> None:
        self._was_in_order: bool | None = None

    def install(self) -> None:
        if self._was_in_order is None and hasattr(_executor, "disable_frontend_and_bprop_pipeline"):
            self._was_in_order = _executor.disable_frontend_and_bprop_pipeline()

    def remove(self) -> None:
        if self._was_in_order is False:
            _executor.enable_frontend_and_bprop_pipeline()
        self._was_in_order = None


class ModeOnStack:
    """Keeps a dispatch mode on MindSpore's stack, which can only be left from the top."""

    def __init__(self, mode: object) -> None:
        self._mode = mode
        self._depth = 0

    def install(self) -> None:
        if self._depth == 0:
            native._DispatchGuardStack.push(self._mode)
            self._depth = native._DispatchGuardStack.depth()

    def remove(self) -> None:
        if self._depth != 0 and self._depth == native._DispatchGuardStack.depth():
            native._DispatchGuardStack.pop()
            self._depth = 0


def patch_forward_end(wrap: Wrap) -> Patch:
    """Of ``(executor, function, output, ...)``, which ends a forward pass under ``grad``."""
    return Patch(type(_executor), "end_graph", wrap)


def patch_backward(wrap: Wrap) -> Patch:
    """Of ``(executor, function, operation, weights, ...)``, which runs a backward pass."""
    return Patch(type(_executor), "grad", wrap)


def patch_jit(method: str, wrap: Wrap) -> Patch:
    """Of ``__call__`` or ``compile`` of the object that runs one call of a jit function."""
    return Patch(_api._JitExecutor, method, wrap)


def patch_cell_compiler(wrap: Wrap) -> Patch:
    """Of ``(executor, cell, ...)``, which compiles a cell in graph mode unless that is cached."""
    return Patch(_api._CellGraphExecutor, "compile", wrap)


def patch_cell_cache_key(wrap: Wrap) -> Patch:
    """Of ``(phase, cell)``, which gives the name under which a cell's graph is cached."""
    return Patch(_api, "_real_phase", wrap)


def patch_cache_miss(wrap: Wrap) -> Patch:
    """Of the function that both compilers call just before they really compile."""
    return Patch(_api, "_check_recompile", wrap)


def extend_jit_cache_key(jit_call: Any, suffix: str) -> None:
    jit_call._cell_cache_key_extend = jit_call._cell_cache_key_extend.partition("#")[0] + suffix


def listing_of(executor: Any, cache_key: str) -> bytes:
    """A compiled graph with the names of its operators, less those in its branches."""
    return executor._graph_executor.get_func_graph_proto(cache_key, "anf_ir", False)  # type: ignore[no-any-return]


@contextlib.contextmanager
def seeds_kept() -> Iterator[None]:
    """Compiling a random operator moves on the seed that the next one will get."""
    seeds = importlib.import_module("mindspore.common.seed")._KERNEL_SEED
    before = dict(seeds)
    try:
        yield
    finally:
        seeds.clear()
        seeds.update(before)


def patch_bytecode_capture(wrap_enter: Wrap, wrap_exit: Wrap) -> tuple[Patch, Patch]:
    """Of the context in which a function of ``jit(capture_mode="bytecode")`` runs."""
    context = _api.PIJitCaptureContext
    return Patch(context, "__enter__", wrap_enter), Patch(context, "__exit__", wrap_exit)


class KernelDumpSwitch:
    """Takes over the counting of steps from MindSpore's dump, and turns it on and off."""

    def __init__(self) -> None:
        native._dump_set_dynamic()
        native._set_init_iter(0)

    def turn(self, on: bool) -> None:
        native._dump_start() if on else native._dump_stop()

    def advance(self, steps: int) -> None:
        native._dump_step(steps)


def precision_setting(name: str) -> object:
    """Such as "conv_allow_hf32"; None where this build has no way to read it."""
    settings = getattr(native, "AscendOpPrecisionConf", None)
    if settings is not None and hasattr(settings, name):
        return getattr(settings.get_instance(), name)()
    key = getattr(native.ms_ctx_param, name, None)
    return None if key is None else mindspore.context._context().get_param(key)
