"""What following a golden run needs of PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from numprobe._native import Replacement
from numprobe.following import Following, memory_of
from numprobe.torch import private
from numprobe.torch.memory import describe_local, is_dense, is_quantised
from numprobe.torch.private import Signature
from numprobe.torch.tensors import local_tensor

#: They return random numbers alone.
_DRAWS = frozenset(
    {"bernoulli", "rand", "rand_like", "randn", "randn_like", "randint", "randint_like"}
    | {"randperm", "uniform", "normal", "exponential"}
)
_CHOICES = frozenset({"topk", "max", "min", "max_pool2d_with_indices", "max_pool3d_with_indices"})


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    with private.without_overrides(), private.unobserved():
        yield


def _is_plain(tensor: torch.Tensor) -> bool:
    return (
        is_dense(tensor) and not is_quantised(tensor) and describe_local(tensor).storage is not None
    )


def _golden_tensor(golden: Replacement, like: torch.Tensor) -> torch.Tensor:
    memory = torch.frombuffer(memory_of(golden), dtype=getattr(torch, golden.dtype))
    return memory.as_strided(golden.shape, golden.strides).reshape(like.shape)


class TorchWriter:
    def can_overwrite(self, tensor: torch.Tensor) -> bool:
        with _unrecorded():
            local = local_tensor(tensor)
            return _is_plain(local) and all(
                stride or size <= 1 for size, stride in zip(local.shape, local.stride())
            )

    def copy(self, tensor: torch.Tensor) -> torch.Tensor | None:
        with _unrecorded():
            return tensor.clone() if _is_plain(tensor) else None

    def overwrite(self, tensor: torch.Tensor, golden: Replacement) -> None:
        with _unrecorded():
            local = local_tensor(tensor)
            source = _golden_tensor(golden, local)
            if golden.factor != 1:
                source = source.float() * golden.factor
            if golden.has_masks and torch.finfo(local.dtype).min > torch.finfo(source.dtype).min:
                source = source.clamp(min=torch.finfo(local.dtype).min).where(
                    ~source.isinf(), source
                )
            with torch.inference_mode(local.is_inference()), torch.no_grad():
                local.data.copy_(source)


def followed(following: Following, signature: Signature) -> Callable[..., Any]:
    """The operator's function, with the golden run's random numbers and choices."""
    function, name = signature.function, f"{signature.namespace}.{signature.name}"
    writer = TorchWriter()

    def follow(own: torch.Tensor, put: Callable[[Replacement], None]) -> None:
        if own.numel() > 0 and writer.can_overwrite(own):
            following.draw(name, own, private.current_node() is not None, put)

    def draw(*args: Any, **kwargs: Any) -> Any:
        drawn = function(*args, **kwargs)
        follow(drawn, lambda golden: writer.overwrite(drawn, golden))
        return drawn

    def drop(given: torch.Tensor, p: float, train: bool | None) -> Any:
        result, mask = function(given, p, train)

        def put(golden: Replacement) -> None:
            own_mask = mask.clone()
            writer.overwrite(mask, golden)
            # Where both keep an element, the kernel's own result stays to be judged.
            result.copy_(result.where(own_mask, given * (1 / (1 - p))) * mask)

        if train is not False and 0 < p < 1:
            follow(mask, put)
        return result, mask

    def choose(given: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = function(given, *args, **kwargs)
        if isinstance(result, tuple) and _points_at_values(signature, given, args, *result):
            follow(result[1], lambda golden: writer.overwrite(result[1], golden))
        return result

    if signature.namespace == "aten" and signature.name in _CHOICES:
        return choose
    if signature.namespace == "aten" and signature.name.removesuffix("_") in _DRAWS:
        return draw
    return drop if name == "aten.native_dropout" else function


def _points_at_values(
    signature: Signature,
    given: torch.Tensor,
    args: tuple[Any, ...],
    values: torch.Tensor,
    indices: torch.Tensor,
) -> bool:
    """Such indices are as right as the values, which are judged. Others are left to be blamed."""
    if not (type(given) is torch.Tensor and given.is_floating_point() and values.numel() > 0):
        return False
    names = [parameter.name for parameter in signature.parameters[1 : len(args) + 1]]
    dim = args[names.index("dim")] if "dim" in names else -1
    if "pool" in signature.name:
        axes = 2 if "2d" in signature.name else 3
        given, values, indices = (one.flatten(-axes) for one in (given, values, indices))
    elif indices.ndim < given.ndim:
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    if given.ndim == 0 or indices.min() < 0 or indices.max() >= given.shape[dim]:
        return False
    return torch.equal(given.gather(dim, indices), values)
