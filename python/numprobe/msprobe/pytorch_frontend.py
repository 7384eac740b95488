"""What msprobe's interface needs of PyTorch."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from numprobe._native import LoadedInputs
from numprobe.adapter import Adapter
from numprobe.gradients import Handle, Listener
from numprobe.models import Anatomy
from numprobe.msprobe.arguments import group_record
from numprobe.msprobe.frontend import Api, NameOf, Node, ObservableAdapter
from numprobe.msprobe.loaded_inputs import InputLoader
from numprobe.patch import Patch, Switch
from numprobe.silence import Silence
from numprobe.torch import private, versions
from numprobe.torch.adapter import TorchAdapter, rank_and_world_size
from numprobe.torch.anatomy import TorchAnatomy


def listed_apis() -> Iterator[Api]:
    prefix, owner = "", None
    for line in Path(__file__).with_name("pytorch_apis.txt").read_text().splitlines():
        if line.startswith(" "):
            yield from (Api(prefix, owner, n) for n in line.split() if hasattr(owner, n))
        elif line and not line.startswith("#"):
            prefix, path = line.split()
            owner = operator.attrgetter(path.partition(".")[2])(torch) if "." in path else torch


class TorchFrontend:
    name = "pytorch"
    shows_last_node = True
    perturb_gradients: Callable[..., None] | None = None

    def __init__(self) -> None:
        self.anatomy: Anatomy = TorchAnatomy()
        private.learn_functions()

    def make_adapter(self, path: Path, options: str, model: object) -> ObservableAdapter:
        # Its dumps have each rank's own names and tensors.
        return TorchAdapter(path, options, model, TorchAnatomy())

    def kernel_adapter(self, path: Path, options: str) -> Adapter:
        raise ValueError(
            "Level L2 and the task exception_dump are for MindSpore. For PyTorch use level mix: "
            "the trace beside its files holds every operator."
        )

    def require_graphs(self) -> None:
        pass

    def apis(self) -> Iterator[Api]:
        yield from listed_apis()
        npu = sys.modules.get("torch_npu")
        for name in dir(npu):
            if name.startswith("npu_") and callable(getattr(npu, name)):
                yield Api("NPU", npu, name)

    def custom_operators(self, namespaces: Sequence[str] | None) -> Iterator[Api]:
        chosen = ["_C_ascend"] if namespaces is None else namespaces
        for namespace, name in private.operators_in(chosen):
            owner = getattr(torch.ops, namespace)
            packet = getattr(owner, name)
            # The wrapper gets the overloads that have been looked up, such as `.default`.
            for overload in getattr(packet, "overloads", list)():
                getattr(packet, overload)
            yield Api(namespace, owner, name)

    def input_loader(
        self, load: LoadedInputs, folder: Path, stems: Mapping[int, str], silence: Silence
    ) -> InputLoader:
        return InputLoader(load, folder, stems, silence)

    def rank(self) -> int | None:
        rank, world_size = rank_and_world_size()
        is_in_job = world_size > 1 or (distributed.is_available() and distributed.is_initialized())
        return rank if is_in_job else None

    def describe(self, value: object, name: str) -> Mapping[str, object] | None:
        is_keyword = name in ("dtype", "device", "output_dtype")
        if isinstance(value, torch.Size):
            return {"type": "torch.Size", "value": [*map(int, value)]}
        if isinstance(value, torch.dtype):
            return {"type": "torch.dtype", "value": str(value)} if is_keyword else {}
        if isinstance(value, torch.device):
            text = f"{value.type}:{value.index}"
            return {"type": "torch.device", "value": text} if is_keyword else {}
        if isinstance(value, torch.memory_format):
            return {"type": "torch.memory_format", "format": str(value).removeprefix("torch.")}
        if not distributed.is_available():
            return None
        if isinstance(value, distributed.ProcessGroup):
            return group_record("torch.ProcessGroup", distributed.get_process_group_ranks(value))
        if isinstance(value, (distributed.ReduceOp, distributed.ReduceOp.RedOpType)):
            return {"type": "torch.distributed.ReduceOp", "value": str(getattr(value, "op", value))}
        return None

    def watch_gradient(self, parameter: Any, listener: Listener) -> Handle | None:
        if not (parameter.requires_grad and parameter.is_leaf) or hasattr(parameter, "main_grad"):
            return None
        hook = private.uncompiled(lambda tensor: listener(tensor.grad))
        return parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-any-return]

    is_compiling = staticmethod(versions.is_compiling)

    def in_backward(self) -> bool:
        return private.current_node() is not None

    def adapt(self, wrapper: Callable[..., Any], original: Any) -> None:
        private.uncompiled(wrapper, callees=False)
        if original is not None:
            private.script_as(wrapper, original)

    def callables_in(self, roots: Iterable[Any]) -> Iterable[tuple[Api, NameOf]]:
        return ()

    def hide_from_compiler(self, calls: Switch) -> list[Patch]:
        return []

    def source_of(self, value: object) -> tuple[Node, int] | None:
        if not (isinstance(value, torch.Tensor) and value.requires_grad):
            return None
        # Asking for a leaf's node would run an operator, so the leaf stands for it.
        return (value, 0) if value.grad_fn is None else (value.grad_fn, value.output_nr)

    def key_of(self, node: Node) -> Hashable:
        leaf = node if isinstance(node, torch.Tensor) else private.accumulated_leaf(node)
        return node if leaf is None else id(leaf)

    def is_leaf(self, node: Node) -> bool:
        return isinstance(self.key_of(node), int)

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        with private.unobserved(), torch.no_grad():
            yield
