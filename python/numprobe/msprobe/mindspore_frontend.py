"""What msprobe's interface needs of MindSpore."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import mindspore
from mindspore import mint, ops

from numprobe.adapter import Adapter
from numprobe.gradients import Handle, Listener
from numprobe.imports import IMITATIONS
from numprobe.mindspore import private
from numprobe.mindspore.adapter import MindSporeAdapter
from numprobe.mindspore.anatomy import MindSporeAnatomy
from numprobe.mindspore.collectives import rank_and_world_size
from numprobe.mindspore.kernels import KernelAdapter
from numprobe.models import Anatomy, modules_within
from numprobe.msprobe.frontend import Api, NameOf, Node, ObservableAdapter
from numprobe.msprobe.gradient_trials import perturb_gradients
from numprobe.patch import Patch, Switch, turn

_OPERATIONS = "abs add and eq floordiv ge gt le lt matmul mod mul ne neg or pow sub truediv xor"
#: They compute nothing, or numprobe and MindSpore's own machinery call them.
_PLUMBING = frozenset(
    [
        "constexpr",
        "depend",
        "derivative",
        "dtype",
        "grad",
        "hyper_map",
        "is_complex",
        "is_floating_point",
        "is_tensor",
        "isconstant",
        "jet",
        "jvp",
        "numel",
        "partial",
        "print_",
        "rank",
        "shape",
        "size",
        "stop_gradient",
        "typeof",
        "value_and_grad",
        "vjp",
        "vmap",
        "custom_info_register",
        "op_info_register",
        "prim_attr_register",
        "get_vm_impl_fn",
        "kernel",
        "add_flags",
        "core",
        "tensordump",
    ]
)
_COLLECTIVES = (
    "all_",
    "reduce",
    "broadcast",
    "gather",
    "scatter",
    "send",
    "recv",
    "isend",
    "irecv",
)


class MindSporeFrontend:
    shows_last_node = False

    def __init__(self) -> None:
        self.name = "mindtorch" if sys.modules.keys() & IMITATIONS else "mindspore"
        self.anatomy: Anatomy = MindSporeAnatomy()
        self.perturb_gradients: Callable[..., None] | None = perturb_gradients
        self._adapter: MindSporeAdapter | None = None
        self._primitives: dict[int, str] = {}

    def make_adapter(self, path: Path, options: str, model: object) -> ObservableAdapter:
        self._adapter = MindSporeAdapter(path, options, model)
        return self._adapter

    def kernel_adapter(self, path: Path, options: str) -> Adapter:
        return KernelAdapter(path, options)

    def require_graphs(self) -> None:
        if not private.has_compiled_graphs():
            raise ValueError(
                "Level L2 dumps the kernels of compiled graphs, and this step ran in PyNative "
                "mode, where it needs Ascend's toolchain. Use jit or graph mode, or level L1."
            )

    def apis(self) -> Iterator[Api]:
        names = set()
        modules = {"Functional": ops, "Mint": mint, "MintFunctional": mint.nn.functional}
        for prefix, module in modules.items():
            for name in _functions_in(module):
                names.add(name)
                yield Api(prefix, module, name)
        names |= {f"__{kind}{name}__" for name in _OPERATIONS.split() for kind in ("", "r", "i")}
        for name in sorted(names | {"astype", "to", "view"}):
            if inspect.isroutine(getattr(mindspore.Tensor, name, None)):
                yield Api("Tensor", mindspore.Tensor, name)
        for prefix, path in (
            ("Distributed", "mindspore.communication.comm_func"),
            ("MintDistributed", "mindspore.mint.distributed"),
        ):
            module = importlib.import_module(path)
            collectives = (name for name in _functions_in(module) if name.startswith(_COLLECTIVES))
            yield from (Api(prefix, module, name) for name in collectives if "object" not in name)

    def custom_operators(self, namespaces: Sequence[str] | None) -> Iterable[Api]:
        if namespaces:
            raise ValueError("custom_op_namespaces is for PyTorch. Use register_custom_api.")
        return ()

    def input_loader(self, *details: object) -> NoReturn:
        raise ValueError("The key 'load' is for PyTorch. Use `numprobe run --follow`.")

    def rank(self) -> int | None:
        rank, world_size = rank_and_world_size()
        return rank if world_size > 1 else None

    def describe(self, value: object, name: str) -> Mapping[str, object] | None:
        is_dtype = isinstance(value, mindspore.Type)
        return {"type": "mindspore.dtype", "value": str(value)} if is_dtype else None

    def watch_gradient(self, parameter: Any, listener: Listener) -> Handle | None:
        return None

    def is_compiling(self) -> bool:
        return self._adapter is None or self._adapter.silence.depth > 0

    def in_backward(self) -> bool:
        return False

    def adapt(self, wrapper: Callable[..., Any], original: Any) -> None:
        pass

    def callables_in(self, roots: Iterable[Any]) -> Iterator[tuple[Api, NameOf]]:
        """Primitives go by the name under which a cell holds them."""
        for cell in (part for root in roots for part in modules_within(root, self.anatomy)):
            for name, value in private.own_primitives(cell):
                self._primitives[id(value)] = f"Primitive.{name}.{type(value).__name__}"
                api = Api("Primitive", type(value), "__call__")
                yield api, lambda primitive: self._primitives.get(id(primitive))

    def hide_from_compiler(self, calls: Switch) -> list[Patch]:
        """It knows MindSpore's functions by their identity."""
        depth = 0

        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            def compile(*args: Any, **kwargs: Any) -> Any:
                nonlocal depth
                depth += 1
                calls.remove()
                try:
                    return original(*args, **kwargs)
                finally:
                    depth -= 1
                    turn([calls], depth == 0)

            return compile

        return [private.patch_jit("compile", wrap), private.patch_cell_compiler(wrap)]

    def source_of(self, value: object) -> tuple[Node, int] | None:
        if not (isinstance(value, private.Tensor) and private.builds_graph()):
            return None
        node = private.node_of(value)
        return None if node is None else (node, private.output_index(value))

    def key_of(self, node: Node) -> Hashable:
        return private.node_key(node)

    def is_leaf(self, node: Node) -> bool:
        return bool(node.is_leaf())

    def unrecorded(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext() if self._adapter is None else self._adapter.silence


def _functions_in(module: Any) -> list[str]:
    public = (name for name in dir(module) if not name.startswith("_") and name not in _PLUMBING)
    return [name for name in public if inspect.isfunction(getattr(module, name))]
