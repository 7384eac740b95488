"""What each MindSpore operator's arguments are called, and what it does with them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import mindspore

from numprobe import _native
from numprobe._native import Access, Capture, Kind, OperatorSpec
from numprobe.mindspore import collectives, private

NAMESPACE = "ms."

_SILENT = re.compile(
    "typeof|Shape|TensorShape|DType|Rank|Size|IsInstance|Generator|Depend|StopGradient|Print"
    "|InsertGradientOf|HookBackward|CellBackwardHook|TensorDump|.*Summary|MixedPrecisionCast|make_range"
)
_VIEWS = re.compile(
    ".*View|Reshape|Transpose|TExt|ExpandDims|Squeeze|Flatten(Ext)?|BroadcastTo|ExpandAs|Narrow"
    "|Split(Tensor|WithSize)?|Chunk|Unstack|(Strided)?Slice(Ext)?|AsStrided|ViewAs|getitem"
)
_RANDOM = re.compile(
    "(Inplace|Func)?(Dropout|Bernoulli|Uniform|Normal|Rand|StandardNormal|Multinomial|Exponential)"
    "(?!.*(Grad|DoMask)).*"
)
_ALLOCATORS = re.compile("(New)?Empty(Like)?")
_TAKE_ONLY_A_SHAPE = re.compile("(Ones|Zeros|Empty|Full|Rand[a-zA-Z]*)Like(Ext)?|New[A-Z].*")
_UPDATE_FIRST = re.compile("Inplace.*|Assign(Add|Sub)?|setitem")
_OVERWRITE_FIRST = re.compile("Inplace(Copy|Zero|Fill(Scalar|Tensor)|Normal|Uniform|Random)|Assign")
#: They say how to compute and not what, or hold a generator's state.
_SETTINGS = re.compile(
    r"(.*_)?d?type|device|non_blocking|(data_)?format|seed\d?|Seed\d|offset|pin_memory"
)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Operator(NamedTuple):
    #: None if it is not recorded.
    spec: OperatorSpec | None
    #: Attributes of the primitive, recorded after its arguments.
    attributes: Sequence[str] = ()
    #: For a collective, the position of its group.
    group: int | None = None


def define(capture: Capture, name: str, arguments: Sequence[Any], primitive: Any) -> Operator:
    """``primitive`` is None for the operators that MindSpore calls without one."""
    if _SILENT.fullmatch(name):
        return Operator(None)
    names, attributes = _names_of(name, len(arguments), primitive)
    if collectives.is_collective(name):
        spec, group = collectives.define(capture, name, [*names, *attributes], arguments)
        return Operator(spec, attributes, group)
    return Operator(
        define_named(capture, name, names, attributes, arguments, primitive), attributes
    )


def define_named(
    capture: Capture,
    name: str,
    names: Sequence[str],
    attributes: Sequence[str] = (),
    arguments: Sequence[Any] = (),
    primitive: Any = None,
) -> OperatorSpec:
    accesses = [Access.READ] * (len(names) + len(attributes))
    in_place = _UPDATE_FIRST.fullmatch(name) is not None
    for place in written_places(name, arguments, primitive):
        accesses[place] = Access.OVERWRITE if _OVERWRITE_FIRST.fullmatch(name) else Access.UPDATE
    if takes_only_a_shape(name):
        accesses[0] = Access.IGNORE
    parameters = [
        (label, Access.IGNORE if _SETTINGS.fullmatch(label) else access, None)
        for label, access in zip([*names, *attributes], accesses)
    ]
    return capture.define_operator(
        NAMESPACE + name,
        Kind.OPERATOR,
        _flags(name),
        False,
        in_place,
        parameters,
        sound_results(name),
    )


def written_places(name: str, arguments: Sequence[Any], primitive: Any) -> list[int]:
    if _UPDATE_FIRST.fullmatch(name):
        return [0]
    if name in ("BatchNorm", "BatchNormExt"):
        return [3, 4]
    if primitive is None or not primitive.attrs.get("side_effect_mem"):
        return []
    return [place for place, one in enumerate(arguments) if isinstance(one, mindspore.Parameter)]


def takes_only_a_shape(name: str) -> bool:
    return _TAKE_ONLY_A_SHAPE.fullmatch(name) is not None


def sound_results(name: str) -> int:
    """0 for all. The others are scratch memory, which may be garbage."""
    counts = {"BatchNorm": 1, "BatchNormExt": 1, "Dropout": 2, "LSTM": 3, "LSTMV2": 3, "GRUV2": 2}
    return counts.get(name, 0)


def split_arguments(kind: type, values: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Recorded values as those that make a primitive, and those that it is called with."""
    made_with = _parameters_of(kind.__init__)  # type: ignore[misc]
    settings = {name: values[name] for name in made_with if name in values}
    if names := _parameters_of(kind.__call__):
        return settings, [values.get(name) for name in names]
    others = [name for name in values if name not in (*made_with, "dtype", "type")]
    if all(re.fullmatch(r"input\d+", name) for name in others) and len(others) > len(made_with):
        others = others[: -len(made_with) or None]
    return settings, [values[name] for name in others]


def _flags(name: str) -> int:
    if _ALLOCATORS.fullmatch(name):
        return _native.ALLOCATES
    if _VIEWS.fullmatch(name):
        return _native.VIEW
    return _native.RANDOM if _RANDOM.fullmatch(name) and name != "Range" else 0


def _names_of(name: str, count: int, primitive: Any) -> tuple[list[str], list[str]]:
    """The names of an operator's ``count`` arguments, and of its further attributes."""
    kind = private.operator_class(name) if primitive is None else type(primitive)
    attributes = {} if primitive is None else primitive.attrs
    settings = _parameters_of(kind.__init__) if kind else []  # type: ignore[misc]
    names = (kind and _parameters_of(kind.__call__)) or [*attributes.get("input_names", ())]
    # Generated operators pass what they were constructed with after what they are called with.
    if len(names) < count and len(names) + len(settings) >= count > len(settings):
        names += settings
    names = [*names, *(f"input{position}" for position in range(len(names), count))][:count]
    return names, [label for label in settings if label in attributes and label not in names]


def _parameters_of(method: Any) -> list[str]:
    parameters = [*inspect.signature(method).parameters.values()][1:]
    return [parameter.name for parameter in parameters if parameter.kind not in _VARIADIC]
