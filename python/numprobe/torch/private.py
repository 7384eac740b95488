"""Every private PyTorch name that numprobe relies on.

test_private.py tests them, or where they need ranks or the compiler, test_ranks.py and
test_compiled.py.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

from numprobe.patch import Patch, Switch
from numprobe.torch.versions import VERSION

_Function = TypeVar("_Function", bound=Callable[..., Any])
_C: Any = torch._C

#: The backward node that this thread is running, or None.
current_node: Callable[[], Any] = _C._current_autograd_node
#: The number that this thread's next backward node will get.
next_sequence: Callable[[], int] = _C._autograd._get_sequence_nr
#: A node's number. It is the same for all nodes that accumulate into a leaf.
sequence_of: Callable[[Any], int] = operator.methodcaller("_sequence_nr")
#: A context in which operators reach neither dispatch modes nor ``__torch_dispatch__``.
unobserved = _C._DisableTorchDispatch
#: A context without the dispatch modes that are on the stack.
without_modes = _disable_current_modes
#: A context in which ``__torch_function__`` overrides are not called.
without_overrides = _C.DisableTorchFunction
without_autocast = _C._DisableAutocast
#: A context in which `torch.func` does not transform operators.
without_transforms = _C._DisableFuncTorch
#: ``Tensor.data_ptr``, without the patch that takes it for the start of a kernel.
address_of: Callable[[torch.Tensor], int] = torch.Tensor.__base__.data_ptr  # type: ignore[union-attr]

#: Below a function of such a name in such a file, operators run to compile and not to compute.
#: Dynamo's ``step`` is for a deep model, where the others lie further up than stacks are read.
COMPILER_FILES = (
    "_dynamo/convert_frame.py",
    "_dynamo/symbolic_convert.py",
    "_inductor/compile_fx.py",
)
COMPILER_FUNCTIONS = ("_compile", "compile_fx", "compile_fx_inner", "step")
WRAPPED_MODULE_NAMES = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")


def accumulated_leaf(node: Any) -> torch.Tensor | None:
    """The tensor whose ``grad`` the node adds to, if it is that kind of node."""
    return node.variable if isinstance(node, _C._functions.AccumulateGrad) else None


def uncompiled(function: _Function, *, callees: bool = True) -> _Function:
    """Keep ``torch.compile`` from compiling calls of ``function``, and by default its callees."""
    frames: Any = eval_frame
    if VERSION < (2, 7):
        frames.skip_code(function.__code__)
        return _without_compiler(function) if callees else function
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if callees else default)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def compiler_named(backend: str | Callable[..., Any]) -> Callable[..., Any]:
    """What ``torch.compile`` makes of its argument ``backend``."""
    found: Callable[..., Any] = torch._dynamo.lookup_backend(backend)
    return found


def _without_compiler(function: Any) -> Any:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        compiler = eval_frame.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            eval_frame.set_eval_frame(compiler)

    return uncompiled(call, callees=False)


class PassiveMode(TorchDispatchMode):
    """A dispatch mode that leaves ``torch.compile`` on, and can be left in any order."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `uncompiled` does the same without a cost per call.

    def is_entered(self) -> bool:
        return self in user_modes()

    def enter(self, depth: int) -> None:
        """Join this thread's stack of modes above the lowest ``depth`` ones."""
        modes = user_modes()
        if self not in modes:
            _replace_modes(modes, [*modes[:depth], self, *modes[depth:]])

    def leave(self) -> None:
        modes = user_modes()
        if self in modes:
            _replace_modes(modes, [mode for mode in modes if mode is not self])


def user_modes() -> list[TorchDispatchMode]:
    return [mode for mode in _get_current_dispatch_mode_stack() if not hasattr(mode, "_mode_key")]


def _replace_modes(old: list[TorchDispatchMode], new: list[TorchDispatchMode]) -> None:
    for _ in old:
        _C._pop_torch_dispatch_stack(*[None] * (VERSION >= (2, 2)))
    for mode in new:
        _C._push_on_torch_dispatch_stack(mode)


def is_tracing() -> bool:
    """Whether operators on this thread build a graph and compute nothing."""
    if not _C._len_torch_dispatch_stack():
        return False
    if VERSION < (2, 2):
        return any(type(mode).__name__ == "FakeTensorMode" for mode in user_modes())
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None


def patch_engine(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Patch:
    """A patch of the function through which every backward pass enters the autograd engine."""

    def engine_around(engine: Any) -> Any:
        members = {"run_backward": staticmethod(wrap(engine.run_backward))}
        return type("Engine", (_C._ImperativeEngine,), members)()

    return Patch(torch.autograd.Variable, "_execution_engine", engine_around)


def patch_functions(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> list[Switch]:
    """Patches of every custom function's forward, given its class, and backward, given its node.

    ``Function.apply`` itself may have been bound already, but it goes on to its base's.
    """
    functions: Any = torch.autograd.function
    base = functions._SingleLevelFunction

    def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super(base, function).apply(*args, **kwargs)

    inner = uncompiled(apply, callees=False)
    forward = Patch(
        base, "apply", lambda found: classmethod(wrap(getattr(found, "__func__", inner)))
    )
    return [
        forward if VERSION < (2, 14) else _ForwardPatches(wrap),
        Patch(functions.BackwardCFunction, "apply", wrap),
    ]


class _ForwardPatches:
    """From 2.14 on ``apply`` is C++, and the first Python that it calls is the class's own."""

    def __init__(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        self._wrap = wrap
        self._patches: dict[type, Patch] = {}

    def install(self) -> None:
        kinds: list[type] = [torch.autograd.Function]
        for kind in kinds:
            kinds += kind.__subclasses__()
            is_own = "forward" in vars(kind) and not kind.__module__.startswith("torch.")
            if is_own and kind not in self._patches:
                self._patches[kind] = Patch(kind, "forward", functools.partial(self._around, kind))
                self._patches[kind].install()

    def remove(self) -> None:
        while self._patches:
            self._patches.popitem()[1].remove()

    def _around(self, kind: type, original: Callable[..., Any]) -> Any:
        wrapped = self._wrap(lambda _, /, *args, **kwargs: original(*args, **kwargs))

        @functools.wraps(original)
        def forward(*args: Any, **kwargs: Any) -> Any:
            return wrapped(kind, *args, **kwargs)

        return staticmethod(uncompiled(forward, callees=False))


def function_of(node: Any) -> type:
    return node._forward_cls  # type: ignore[no-any-return]


def whole_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor of which it is a rearrangement, or else itself."""
    base = tensor._base
    return base if base is not None and base.numel() == tensor.numel() else tensor


def with_view_tracking(overload: Any, function: _Function) -> _Function:
    """A mode runs operators without what counts versions and marks views, and so those inside.

    An operator that does neither itself counts on the ones that it calls, so it gets that back.
    """
    name, has_kernel = overload.name(), _C._dispatch_has_kernel_for_dispatch_key
    if not _C._dispatch_has_kernel(name) or has_kernel(name, "ADInplaceOrView"):
        return function
    if not (overload._schema.is_mutable or has_kernel(name, "CompositeImplicitAutograd")):
        return function
    key = _C.DispatchKey.ADInplaceOrView

    def call(*args: Any, **kwargs: Any) -> Any:
        was_excluded = _C._dispatch_tls_is_dispatch_key_excluded(key)
        _C._dispatch_tls_set_dispatch_key_excluded(key, False)
        try:
            return function(*args, **kwargs)
        finally:
            _C._dispatch_tls_set_dispatch_key_excluded(key, was_excluded)

    return call  # type: ignore[return-value]


def values_only_kernels() -> Any:
    """While it lives, ``svdvals`` and ``eigvalsh`` compute no vectors that they do not need.

    Under any mode they would, and that takes another algorithm.
    """
    library, aten = torch.library.Library("aten", "IMPL"), torch.ops.aten

    def register(name: str, values: Callable[..., torch.Tensor]) -> None:
        def kernel(matrix: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            is_plain = (
                type(matrix) in (torch.Tensor, torch.nn.Parameter)
                and not (matrix.requires_grad and torch.is_grad_enabled())
                and torch.autograd.forward_ad._current_level < 0
                and _C._len_torch_dispatch_stack() == 1
                and not _C._are_functorch_transforms_active()
            )
            usual = getattr(aten, name).default.decompose
            return (values if is_plain else usual)(matrix, *args, **kwargs)

        for key in ("AutogradCPU", "AutogradCUDA"):
            if not _C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
                library.impl(name, uncompiled(kernel), key)

    register(
        "linalg_svdvals", lambda a, driver=None: aten._linalg_svd(a, False, False, driver=driver)[1]
    )
    register("linalg_eigvalsh", lambda a, side="L": aten._linalg_eigh(a, side, False)[0])
    return library


def uncompiled_model(module: torch.nn.Module) -> torch.nn.Module:
    """The model that ``torch.compile`` has wrapped in ``module``, or else that itself."""
    while (inner := module._modules.get("_orig_mod")) is not None:
        module = inner
    return module


def unregister(library: Any) -> None:
    """Take out the kernels of a ``torch.library.Library`` now."""
    library._destroy()
    torch.library._impls.difference_update(library._op_impls)
    library._op_impls.clear()


def decompositions_of_replaced() -> dict[str, Callable[..., Any]]:
    """For the operators whose CPU kernels Python code has replaced, by their names."""
    keys = (key.split("/") for key in torch.library._impls)
    names = {f"aten::{name}" for space, name, kind in keys if (space, kind) == ("aten", "CPU")}
    return {
        op.name(): rule
        for op, rule in torch._decomp.decomposition_table.items()
        if op.name() in names
    }


def patch_data_loader(wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> Patch:
    """A patch of the fetch of a batch from any ``DataLoader``."""
    return Patch(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__", wrap)


def operators_in(namespaces: Sequence[str]) -> set[tuple[str, str]]:
    """The namespace and the name of each operator that is registered in one of them."""
    prefixes = tuple(f"{namespace}::" for namespace in namespaces)
    names = (name for name in _C._dispatch_get_all_op_names() if name.startswith(prefixes))
    return {(name.partition("::")[0], name.partition("::")[2].partition(".")[0]) for name in names}


def learn_functions() -> None:
    """Have the compilers note PyTorch's functions, which they know by identity, as they are now."""
    from torch._dynamo import trace_rules

    trace_rules.get_torch_obj_rule_map()
    trace_rules.get_tensor_method()
    torch.overrides.get_overridable_functions()


def script_as(wrapper: Any, original: Any) -> None:
    """Have TorchScript take ``wrapper`` for ``original``."""
    builtins: Any = torch.jit._builtins
    if (builtin := builtins._find_builtin(original)) is not None:
        builtins._register_builtin(wrapper, builtin)
    elif inspect.isfunction(original):
        wrapper.__prepare_scriptable__ = lambda: original
        if original in (dispatched := torch._jit_internal.boolean_dispatched):
            dispatched[wrapper] = dispatched[original]


class Parameter(NamedTuple):
    name: str
    default: object
    is_tensor: bool
    is_written: bool
    is_keyword_only: bool
    #: Such as "Optional[List[int]]".
    type: str
    is_optional: bool
    has_default: bool
    #: The default as the operator takes it.
    fallback: object


class Signature(NamedTuple):
    namespace: str
    name: str
    #: Calls the operator with less overhead than the overload itself.
    function: Callable[..., Any]
    parameters: list[Parameter]
    #: Whether each result is one of the arguments that it writes.
    returns_arguments: bool


def signature_of(overload: Any) -> Signature | None:
    """None for a higher-order operator, which has no schema."""
    if not isinstance(overload, torch._ops.OpOverload):
        return None
    schema = overload._schema
    namespace, name = schema.name.split("::")
    parameters = [
        Parameter(
            argument.name,
            # Dtypes, layouts and memory formats have their defaults as bare numbers.
            argument.default_value if str(argument.type) == str(argument.real_type) else None,
            "Tensor" in str(argument.type),
            _is_written(argument),
            argument.kwarg_only,
            str(argument.type),
            str(argument.type).startswith("Optional"),
            argument.has_default_value(),
            argument.default_value,
        )
        for argument in schema.arguments
    ]
    function = overload._op if type(overload) is torch._ops.OpOverload else overload
    function = with_view_tracking(overload, function)
    return Signature(namespace, name, function, parameters, all(map(_is_written, schema.returns)))


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and bool(argument.alias_info.is_write)


def own_state(module: torch.nn.Module) -> Iterator[tuple[bool, str, torch.Tensor]]:
    """(is a parameter, name, tensor) for what belongs to the module and not to its children."""
    for is_parameter, members in ((True, module._parameters), (False, module._buffers)):
        for name, tensor in members.items():
            if tensor is not None:
                yield is_parameter, name, tensor


def packed_state(module: torch.nn.Module) -> list[tuple[bool, str, torch.Tensor]]:
    """The same for a quantised layer of torch.ao, whose weight and bias are methods."""
    methods = [(name, getattr(type(module), name, None)) for name in ("weight", "bias")]
    if not (inspect.isfunction(methods[0][1]) and hasattr(module, "_packed_params")):
        return []
    with unobserved():
        tensors = [(name, method(module)) for name, method in methods if method is not None]
    return [(True, name, tensor) for name, tensor in tensors if tensor is not None]


def has_plain_memory(tensor: torch.Tensor) -> bool:
    """False for the wrappers of functorch and of lazy zeros, which have no memory of their own."""
    return bool(_C._has_storage(tensor)) and not (
        tensor._is_zerotensor()
        or _C._functorch.is_functorch_wrapped_tensor(tensor)
        or torch._is_functional_tensor(tensor)
    )


def awaits_collective(tensor_type: type) -> bool:
    """Whether tensors of this type wait for their collective when an operator uses them."""
    return tensor_type.__name__ == "AsyncCollectiveTensor"


def collective_result(tensor: Any) -> torch.Tensor:
    """The memory behind such a tensor, without waiting."""
    return tensor.elem  # type: ignore[no-any-return]


def local_part(dtensor: Any) -> torch.Tensor:
    return dtensor._local_tensor  # type: ignore[no-any-return]


def process_group(group: Any) -> Any:
    """The group that a collective operator was given, boxed or by name."""
    if isinstance(group, str):
        return torch.distributed.distributed_c10d._resolve_process_group(group)  # type: ignore[attr-defined, arg-type]
    if not hasattr(torch.distributed.ProcessGroup, "unbox"):
        return _held_by_caller("group") or torch.distributed.group.WORLD
    return (
        torch.distributed.ProcessGroup.unbox(group) if isinstance(group, _C.ScriptObject) else group
    )


def reduction_of(boxed: Any) -> int:
    """The number of a ``ReduceOp`` that an operator was given."""
    if VERSION >= (2, 10):
        return int(boxed.op())
    options = _held_by_caller("opts")  # C++ callers only sum.
    return int(options.reduceOp.op) if hasattr(options, "reduceOp") else 0


def _held_by_caller(name: str) -> Any:
    """What an operator gets as an opaque object, from the function that called it."""
    for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe()), 12):
        if frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d":
            return frame.f_locals.get(name)
    return None


def checked_sparse(tensor: torch.Tensor) -> torch.Tensor:
    """Raises for indices that are out of range, which ``to_dense`` would follow."""
    if tensor.is_sparse:
        torch._validate_sparse_coo_tensor_args(tensor._indices(), tensor._values(), tensor.shape)
        return tensor
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        indices = tensor.crow_indices(), tensor.col_indices()
    else:
        indices = tensor.ccol_indices(), tensor.row_indices()
    torch._validate_sparse_compressed_tensor_args(
        *indices, tensor.values(), tensor.shape, tensor.layout
    )
    return tensor
