"""Runs PyTorch's kernels for ``numprobe check``."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from numprobe.adapter import TensorDescription
from numprobe.gradients import leaves
from numprobe.replay.kernels import Call, FindFunction, HostTensor, Kernels
from numprobe.torch import precision, private, references, versions
from numprobe.torch.binding import bind_function, bind_operator
from numprobe.torch.memory import describe_on_host
from numprobe.torch.pristine import PristineKernels
from numprobe.torch.tensors import map_tensors, widened_dtype

_SCRIPT_HEAD = """\
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

device = torch.device(sys.argv[1] if len(sys.argv) > 1 else {device!r})
t = torch.load(Path(__file__).with_name("tensors.pt"), map_location=device, weights_only=True)


def run(function, args, kwargs, written, gradients):
    for key in written:
        place = args if isinstance(key, int) else kwargs
        place[key] = tree_map_only(torch.Tensor, torch.clone, place[key])
    inputs = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.requires_grad]
    found = tree_leaves(function(*args, **kwargs))
    if gradients:
        gradient = gradients[0].reshape(found[0].shape).to(found[0].dtype)
        found, written = torch.autograd.grad(found[0], inputs, gradient, allow_unused=True), ()
    changed = tree_leaves([(args if isinstance(key, int) else kwargs)[key] for key in written])
    found = [x for x in found if not any(x is y for y in changed)] + changed
    return [torch.as_tensor(x).detach() for x in found if x is not None]


def distance(result, expected):
    pair = [x.cpu().to(result.dtype).flatten().to(torch.complex128) for x in (result, expected)]
    ordinary = pair[1].abs() < 1e30
    return float((pair[0] - pair[1])[ordinary].norm() / pair[1][ordinary].norm().clamp(min=1e-300))


"""


def make_kernels(device: str, workers: int, find_function: FindFunction) -> Kernels:
    return TorchKernels(device, workers, find_function)


class TorchKernels:
    def __init__(self, device: str, workers: int, find_function: FindFunction) -> None:
        self._find_function = find_function
        versions.require_full_support("numprobe check")
        accelerator = versions.accelerator()
        if device.isdecimal():  # A card of the default accelerator.
            device = f"{accelerator}:{device}" if accelerator else "cpu"
        self.device = device or str(accelerator or "cpu")
        torch.zeros(1, device=self.device)
        if workers > 1:
            torch.set_num_threads(max(len(os.sched_getaffinity(0)) // workers, 1))
        self.script_head = _SCRIPT_HEAD.format(device=self.device)
        self._pristine = PristineKernels()

    def loading(self) -> contextlib.AbstractContextManager[None]:
        return self._pristine.remembering()

    def round_kernels_to(self, matmul: float, convolution: float) -> None:
        precision.allow_narrow_kernels(matmul > 0, convolution > 0)

    def tensor(self, host: HostTensor, wide: bool) -> torch.Tensor:
        dtype, device = getattr(torch, host.dtype), "cpu" if wide else self.device
        if not host.memory:
            return torch.zeros([*host.shape], dtype=dtype, device=device)
        memory = torch.frombuffer(host.memory, dtype=dtype).to(device)
        return memory.as_strided([*host.shape], [*host.strides])

    def knows(self, name: str) -> bool:
        namespace, _, operator = name.partition(".")
        return name[0].isupper() or hasattr(getattr(torch.ops, namespace), operator)

    def is_custom(self, name: str) -> bool:
        is_built_in = name[0].isupper() or name.startswith(("aten.", "prims."))
        return not (is_built_in or references.formula_for(name))

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def setting(self, text: str, wide: bool) -> object:
        value = getattr(torch, text.removeprefix("torch."), None)
        if not isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return torch.device("cpu" if wide else self.device)
        return widened_dtype(value) if wide and isinstance(value, torch.dtype) else value

    def bind(
        self,
        name: str,
        values: dict[str, Any],
        recorded: Mapping[str, HostTensor],
        wide: bool,
        reference: Callable[..., Any] | None,
    ) -> Call:
        device = "cpu" if wide else self.device
        values = references.prepared(name, values)
        if wide and not reference and (formula := references.formula_for(name)):
            return Call(lambda: formula(values), name, [], {})
        if function := self._find_function(name):
            call = bind_function(name, function, values, recorded, device, wide)
        else:
            call = bind_operator(name, values, recorded, device, wide)
        return call._replace(function=reference or call.function)

    def backward_of(self, call: Call, gradients: Sequence[torch.Tensor]) -> Call:
        for tensor in _tensors_in((call.args, call.kwargs)):
            tensor.requires_grad_(tensor.is_floating_point() and _is_learnt(tensor, call))
        return call._replace(gradients=gradients)

    def run(self, call: Call, wide: bool) -> dict[str, torch.Tensor]:
        args, kwargs = [*call.args], dict(call.kwargs)
        inputs = [tensor for tensor in _tensors_in((args, kwargs)) if tensor.requires_grad]
        changed: dict[str, Any] = {}
        for label, key in call.written.items():
            place: Any = args if isinstance(key, int) else kwargs
            changed[label] = place[key] = map_tensors(_copy_of, place[key])
        with self._surroundings(call, wide):
            result = call.function(*args, **kwargs)
            if call.gradients:
                first = _tensors_in(result)[0]
                gradient = call.gradients[0].reshape(first.shape).to(first.dtype)
                result, changed = (
                    torch.autograd.grad(first, inputs, gradient, allow_unused=True),
                    {},
                )
        found = dict(leaves({"out": result if isinstance(result, (tuple, list)) else [result]}))
        if call.source == "torch.ops.aten.native_batch_norm.default":
            found.pop("out.2")  # Devices differ in what it holds. The backward pass tests it.
        found |= {} if call.gradients else _chosen_values(call, found)
        written = dict(leaves(changed))
        kept = {k: v for k, v in found.items() if all(v is not one for one in written.values())}
        return {
            label: _as_tensor(value, call)
            for label, value in (kept | written).items()
            if isinstance(value, (torch.Tensor, int, float, complex))
        }

    def on_host(self, tensor: torch.Tensor) -> tuple[object, TensorDescription]:
        return describe_on_host(tensor)

    def save(self, folder: Path, tensors: Sequence[torch.Tensor]) -> None:
        torch.save([*tensors], folder / "tensors.pt")

    def save_one(self, stem: Path, tensor: torch.Tensor) -> None:
        torch.save(tensor.detach().cpu().contiguous(), f"{stem}.pt")

    @contextlib.contextmanager
    def for_reference(self) -> Iterator[None]:
        with private.without_modes(), self._pristine.in_use():
            yield

    @contextlib.contextmanager
    def _surroundings(self, call: Call, wide: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if wide:
                stack.enter_context(self.for_reference())
            if call.context is not None:
                stack.enter_context(call.context[1]())
            yield


def _chosen_values(call: Call, results: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Indices may differ on a tie, but not the values that they point to."""
    name = re.search(r"\.(arg)?(topk|sort|max|min|kthvalue|median)\b", call.source)
    label = "out.0" if name and name[1] else "out.1"
    indices, given = results.get(label), _tensors_in(call.args)
    if not (name and isinstance(indices, torch.Tensor) and indices.numel() and given):
        return {}
    place = 2 if name[2] in ("topk", "kthvalue") else 1
    dim = call.kwargs.get("dim", call.args[place] if len(call.args) > place else None)
    if dim is None and name[1] and name[2] != "sort":
        given, indices = [given[0].flatten()], indices.flatten()
    source, dim = given[0].detach(), -1 if dim is None else dim
    if not source.is_floating_point() or source.ndim == 0:
        return {}
    indices = indices.unsqueeze(dim) if indices.ndim < source.ndim else indices
    chosen = source.gather(dim, indices.clamp(0, source.shape[dim] - 1))
    return {f"{label} (the values at these indices)": chosen}


def _tensors_in(values: object) -> list[torch.Tensor]:
    return [value for _, value in leaves(values) if isinstance(value, torch.Tensor)]


def _is_learnt(tensor: torch.Tensor, call: Call) -> bool:
    """Running statistics, masks and the weights of classes have no gradient."""
    if "loss" in call.source or "entropy" in call.source:
        return tensor is call.args[0]
    fixed = [call.args[key] for label, key in call.written.items() if label.startswith("running")]  # type: ignore[index]
    return all(tensor is not one for one in (*fixed, call.kwargs.get("attn_mask")))


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """With its strides, also where it has gaps."""
    if tensor.requires_grad or 0 in tensor.stride():
        return tensor.clone()
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _as_tensor(value: Any, call: Call) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach()
    given = _tensors_in(call.args)
    is_element = isinstance(value, float) and given and given[0].is_floating_point()
    return torch.tensor(value, dtype=given[0].dtype if is_element else None)
