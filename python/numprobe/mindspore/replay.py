"""Runs MindSpore's kernels for ``numprobe check``."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mindspore
import numpy
from mindspore import ops

from numprobe.adapter import TensorDescription
from numprobe.gradients import leaves
from numprobe.mindspore import operators, private
from numprobe.mindspore.formulas import FORMULAS
from numprobe.mindspore.guessed_settings import guess_settings
from numprobe.mindspore.host import array_of, describe_on_host, dtype_name
from numprobe.replay.kernels import (
    Call,
    CannotReplay,
    FindFunction,
    HostTensor,
    Kernels,
    positional,
)

#: By their numbers in MindSpore's enumeration, as some operators keep them.
_PAD_MODES = ("pad", "same", "valid")
_SCRIPT_HEAD = """\
from pathlib import Path

import mindspore
import numpy
from mindspore import ops

device = sys.argv[1] if len(sys.argv) > 1 else {device!r}
mindspore.set_device(device)
with numpy.load(Path(__file__).with_name("tensors.npz")) as file:
    t = [mindspore.Tensor(file[n]).astype(getattr(mindspore, n.split()[1])) for n in file.files]


def run(function, args, kwargs, written, gradients):
    def call(*args):
        args = [x * 1 if i in written else x for i, x in enumerate(args)]
        found = function(*args, **kwargs)
        return [*found] if isinstance(found, (tuple, list)) else [found]

    if not gradients:
        return call(*args)
    places = [i for i, x in enumerate(args) if ops.is_tensor(x) and x.is_floating_point()]
    loss = lambda *args: (call(*args)[0] * gradients[0]).sum()
    found = mindspore.grad(loss, tuple(places))(*args)
    return [*found] if isinstance(found, tuple) else [found]


def distance(result, expected):
    pair = [x.astype(result.dtype).astype(mindspore.float64).asnumpy() for x in (result, expected)]
    ordinary = abs(pair[1]) < 1e30
    norms = [numpy.linalg.norm(x[ordinary]) for x in (pair[0] - pair[1], pair[1])]
    return float(norms[0] / max(norms[1], 1e-300))


"""


def make_kernels(device: str, workers: int, find_function: FindFunction) -> Kernels:
    return MindSporeKernels(device, find_function)


class MindSporeKernels:
    def __init__(self, device: str, find_function: FindFunction) -> None:
        self._find_function = find_function
        kind, _, number = (":" + device if device.isdecimal() else device).partition(":")
        names = {"cpu": "CPU", "gpu": "GPU", "cuda": "GPU", "ascend": "Ascend", "npu": "Ascend"}
        self.device = names.get(kind.lower(), kind) or mindspore.get_context("device_target")
        mindspore.set_device(self.device, int(number) if number and self.device != "CPU" else None)
        private.InOrder().install()
        self._guessed: tuple[object, dict[str, Any]] = None, {}
        self.script_head = _SCRIPT_HEAD.format(device=self.device)

    def loading(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def round_kernels_to(self, matmul: float, convolution: float) -> None:
        pass

    def tensor(self, host: HostTensor, wide: bool) -> Any:
        is_bfloat = host.dtype == "bfloat16"
        memory = numpy.frombuffer(host.memory or b"", "uint16" if is_bfloat else host.dtype)
        if is_bfloat:
            memory = (memory.astype("uint32") << 16).view("float32")
        # A tensor cannot be made with any strides, but its axes can lie in their recorded order.
        order = sorted(range(len(host.shape)), key=lambda axis: -host.strides[axis])
        strides = [stride * memory.itemsize for stride in host.strides]
        array = numpy.lib.stride_tricks.as_strided(memory, host.shape, strides).transpose(order)
        tensor = mindspore.Tensor(array.copy()).astype(_dtype(host.dtype))
        if not wide and self.device != "CPU":
            tensor = tensor.move_to(self.device)
        back = tuple(map(order.index, range(len(order))))
        return tensor if order == sorted(order) else tensor.permute(back)

    def knows(self, name: str) -> bool:
        return "." in name

    def is_custom(self, name: str) -> bool:
        return name.startswith("ms.") and name.endswith("Custom")

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, private.Tensor)

    def setting(self, text: str, wide: bool) -> object:
        return _dtype(dtype_name(text), wide)

    def bind(
        self,
        name: str,
        values: dict[str, Any],
        recorded: Mapping[str, HostTensor],
        wide: bool,
        reference: Callable[..., Any] | None,
    ) -> Call:
        call = self._call_of(name, values, recorded, wide)
        return call._replace(function=reference or call.function)

    def _call_of(
        self, name: str, values: dict[str, Any], recorded: Mapping[str, HostTensor], wide: bool
    ) -> Call:
        own = name.partition(".")[2]
        values = {key: _tupled(value) for key, value in values.items()}
        if function := self._find_function(name):
            written = {"out.0": 0} if re.fullmatch(r"[^_].*_|__i\w+__", own) else {}
            return Call(*function, *positional(values), written)
        kind = private.operator_class(own)
        if kind is None:
            raise CannotReplay("it is no operator class of MindSpore's")
        result = recorded.get("out.0")
        if result is not None:
            values["dtype"] = values["type"] = _dtype(result.dtype, wide)
        if result is not None and operators.takes_only_a_shape(own):
            values["input"] = values["x"] = ops.zeros(tuple(result.shape), values["dtype"])
        if "0" in values:  # From a dump.
            args = positional(values)[0]
            settings = self._guess(kind, args, recorded)
        else:
            settings, args = operators.split_arguments(kind, values)
        if isinstance(settings.get("pad_mode"), int):
            settings["pad_mode"] = _PAD_MODES[settings["pad_mode"]]
        if wide and own in FORMULAS:
            return Call(functools.partial(FORMULAS[own], settings), own, args, {})
        if own.endswith("Pool") and "0" not in values:  # It keeps four sizes, and takes two.
            settings |= {key: settings[key][-2:] for key in ("kernel_size", "strides")}
        primitive = kind(**settings)
        if wide and self.device != "CPU":
            primitive.set_device("CPU")
        source = f"{kind.__module__}.{kind.__name__}(**{settings!r})"
        places = operators.written_places(own, args, primitive)
        return Call(primitive, source, args, {}, {f"input{place}": place for place in places})

    def _guess(
        self, kind: type, args: list[Any], recorded: Mapping[str, HostTensor]
    ) -> dict[str, Any]:
        """Once for a case, whose first run is in the recorded types."""
        if self._guessed[0] is not recorded:
            result = recorded.get("forward.0") or recorded.get("out.0")
            if result is None:
                raise CannotReplay("it returns no tensor")
            elements = array_of(self.tensor(result, False)) if result.memory else None
            self._guessed = recorded, guess_settings(kind, args, result, elements)
        return dict(self._guessed[1])

    def backward_of(self, call: Call, gradients: Sequence[Any]) -> Call:
        return call._replace(gradients=gradients)

    def run(self, call: Call, wide: bool) -> dict[str, Any]:
        written = set(call.written.values())

        def forward(*args: Any) -> list[Any]:
            args = tuple(_copy(x, call) if i in written else x for i, x in enumerate(args))
            result = call.function(*args, **call.kwargs)
            results = [*result] if isinstance(result, (tuple, list)) else [result]
            return results[: operators.sound_results(type(call.function).__name__) or None]

        if not call.gradients:
            found = dict(leaves({"out": forward(*call.args)}))
            return {label: value for label, value in found.items() if self.is_tensor(value)}
        places = tuple(
            i for i, x in enumerate(call.args) if self.is_tensor(x) and x.is_floating_point()
        )
        places = places[:3] if "BatchNorm" in call.source else places
        if not places:
            raise CannotReplay("its gradients go into a list")
        gradients = mindspore.grad(
            lambda *args: (forward(*args)[0] * call.gradients[0]).sum(), places
        )(*call.args)
        pairs = zip(places, gradients if len(places) > 1 else [gradients])
        return {f"out.{place}": gradient for place, gradient in pairs}

    def on_host(self, tensor: Any) -> tuple[object, TensorDescription]:
        return describe_on_host(tensor)

    def save(self, folder: Path, tensors: Sequence[Any]) -> None:
        arrays = {
            f"{i} {_attribute(dtype_name(x.dtype))}": array_of(x) for i, x in enumerate(tensors)
        }
        numpy.savez(folder / "tensors.npz", **arrays)

    def save_one(self, stem: Path, tensor: Any) -> None:
        numpy.save(f"{stem}.npy", array_of(tensor))


def _attribute(name: str) -> str:
    return "bool_" if name == "bool" else name


@functools.cache
def _dtype(name: str, wide: bool = False) -> Any:
    return getattr(mindspore, "float64" if wide and "float" in name else _attribute(name))


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value


def _copy(value: Any, call: Call) -> Any:
    """Older operators write only into a parameter."""
    is_old = not type(call.function).__name__.startswith("Inplace") and isinstance(
        call.function, ops.Primitive
    )
    return mindspore.Parameter(value.copy()) if is_old else value * 1
