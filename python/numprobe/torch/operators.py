"""What each PyTorch operator does with its arguments, where its schema does not say."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch

from numprobe import _native
from numprobe._native import Access, Capture, Kind, OperatorSpec
from numprobe.torch import collectives, private
from numprobe.torch.private import Parameter, Signature

# They move no data. Autograd adds a `detach` for each tensor that it saves or reads back.
_SILENT_NAMESPACES = frozenset({"prim", "profiler"})
_SILENT = frozenset(
    {"detach", "detach_", "alias", "lift_fresh", "record_stream", "is_pinned", "promote_types"}
)
_REARRANGEMENTS = frozenset(
    {"t", "transpose", "permute", "view", "_unsafe_view", "expand", "squeeze", "unsqueeze"}
)
_UNMARKED_VIEWS = frozenset(
    {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_wrap_tensor_autograd"}
)
_ALLOCATORS = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
    | {"resize_", "resize_as_", "empty_with_format"}
)
_OVERWRITE_SELF = frozenset(
    {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "bernoulli_", "normal_"}
    | {"uniform_", "random_", "exponential_", "cauchy_", "geometric_", "log_normal_"}
)
_RUNNING_STATISTICS = frozenset(
    {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "batch_norm", "instance_norm"}
    | {"batch_norm_gather_stats_with_counts", "batch_norm_update_stats"}
)
#: Under any dispatch mode PyTorch differentiates these by another, equally exact formula.
_ALTERED_BY_RECORDING = frozenset(
    {"prod.default", "prod.dim_int", "masked_fill.Tensor", "masked_fill_.Tensor"}
)


class Operator(NamedTuple):
    function: Callable[..., Any]
    #: None if it is not recorded.
    spec: OperatorSpec | None
    #: Rewrites the arguments for the record.
    translate: Callable[[tuple[Any, ...]], tuple[Any, ...]] | None = None
    #: Whether it is a view of all the elements of its input.
    rearranges: bool = False


class OperatorSource(Protocol):
    """Feeds a capture the operators of the threads that have joined it."""

    def has_joined(self) -> bool: ...
    def join(self, joins: bool, /) -> None: ...
    def mute(self, mutes: bool, /) -> None:
        """While this thread is inside compiled code."""

    def close(self) -> None: ...


def define(capture: Capture, overload: Any, is_mode: bool = True) -> Operator:
    signature = private.signature_of(overload)
    if signature is None:
        parameters = [(f"args.{position}", Access.READ, None) for position in range(16)]
        name = f"higher_order.{overload.name()}"
        return Operator(
            overload, capture.define_operator(name, Kind.OPERATOR, 0, False, False, parameters)
        )
    if _is_silent(signature):
        return Operator(signature.function, None)
    if (
        signature.name == "_reshape_alias"
    ):  # Where `reshape` calls it, it calls `view` under a mode.
        signature = signature._replace(name="view", parameters=signature.parameters[:2])
    if collectives.is_collective(signature):
        return Operator(signature.function, *collectives.define(capture, signature))
    flags = _flags(overload, signature) & ~(0 if is_mode else _native.ALTERED)
    is_bookkeeping = torch.Tag.inplace_view in overload.tags
    spec = capture.define_operator(
        f"{signature.namespace}.{signature.name}",
        Kind.OPERATOR,
        flags,
        signature.name == "wait_tensor",
        signature.returns_arguments and not is_bookkeeping,
        [(p.name, _access(signature, p, flags), p.default) for p in signature.parameters],
    )
    return Operator(signature.function, spec, None, signature.name in _REARRANGEMENTS)


def _is_silent(signature: Signature) -> bool:
    return signature.namespace in _SILENT_NAMESPACES or (
        signature.namespace == "aten" and signature.name in _SILENT
    )


def _flags(overload: Any, signature: Signature) -> int:
    name = signature.name
    if name in _ALLOCATORS:
        return _native.ALLOCATES
    is_view = overload.is_view or torch.Tag.inplace_view in overload.tags
    if is_view or name in _UNMARKED_VIEWS or name == "wait_tensor":
        return _native.VIEW
    if torch.Tag.nondeterministic_seeded in overload.tags:
        return _native.RANDOM
    return _native.ALTERED if overload.__name__ in _ALTERED_BY_RECORDING else 0


def is_written(signature: Signature, parameter: Parameter) -> bool:
    is_statistic = signature.name in _RUNNING_STATISTICS and parameter.name.startswith("running_")
    return parameter.is_written or is_statistic


def _access(signature: Signature, parameter: Parameter, flags: int) -> Access:
    name = signature.name
    if flags & _native.VIEW or not parameter.is_tensor:
        return Access.READ
    takes_only_shape = name.endswith("_like") or name.startswith("new_")
    # The compiler's forms of those that overwrite. A `bernoulli` without `p` does read it.
    if parameter.name == "self" and f"{name}_" in _OVERWRITE_SELF:
        takes_only_shape = name != "bernoulli" or any(p.name == "p" for p in signature.parameters)
    if flags & _native.ALLOCATES or (signature.namespace == "aten" and takes_only_shape):
        return Access.IGNORE
    if parameter.is_written:
        is_destination = parameter.name == "self" and name in _OVERWRITE_SELF
        is_out = parameter.is_keyword_only or parameter.name == "out"
        return Access.OVERWRITE if is_destination or is_out else Access.UPDATE
    return Access.UPDATE if is_written(signature, parameter) else Access.READ
