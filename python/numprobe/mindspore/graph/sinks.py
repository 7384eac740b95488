"""Ways for a compiled graph to hand tensors to the host.

MindSpore compiles the functions that ``emit`` and ``watch`` hold, so those keep to the Python that
it understands.
"""

from __future__ import annotations

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import mindspore
import numpy
from mindspore import ops

from numprobe.adapter import TensorDescription
from numprobe.mindspore import private
from numprobe.mindspore.host import describe_array

#: Reads an array that came from a site. Returns None if nobody wants it.
Freeze = Callable[[int, Any], object]


class Event(NamedTuple):
    site: int
    value: object
    is_gradient: bool


class Sink(Protocol):
    #: In the graph: ``emit(address, tensor)`` sends a tensor, and returns a receipt.
    emit: Callable[[Any, Any], Any]
    #: In the graph: ``watch(address, tensor)`` returns the tensor, and sends its gradient.
    watch: Callable[[Any, Any], Any]

    def address_of(self, site: int, is_gradient: bool) -> object:
        """For ``emit``, or for ``watch``."""

    def drain(self) -> list[Event]:
        """What has been sent since the last call, values in the order of the program."""


def make_sink(freeze: Freeze) -> Sink:
    on_ascend = mindspore.get_context("device_target") == "Ascend"
    return FileSink(freeze) if on_ascend else CallbackSink(freeze)


def describe_sent(sent: Any, dtype: str) -> tuple[Any, TensorDescription]:
    """The description holds while the first lives.

    A callback gets a scalar as a Python number, and a file holds bfloat16 as float32.
    """
    bits = numpy.require(sent, "float32" if dtype == "bfloat16" else dtype, "C")
    if dtype == "bfloat16":
        bits = numpy.asarray(bits.view(numpy.uint32) >> 16).astype(numpy.uint16)
    return bits, describe_array(bits, dtype)


def _no_gradient(address: Any, value: Any, out: Any, dout: Any) -> Any:
    return ops.zeros_like(address), ops.zeros_like(value)


class CallbackSink:
    """Through an operator that calls Python, for CPU and GPU."""

    def __init__(self, freeze: Freeze) -> None:
        self._events: list[Event] = []

        def take(address: Any, array: Any) -> Any:
            site, is_gradient = map(int, address)
            if (value := freeze(site, array)) is not None:
                self._events.append(Event(site, value, bool(is_gradient)))
            return address

        send = self._send = ops.Custom(
            take, lambda *_: (2,), lambda *_: mindspore.int64, "pyfunc", bprop=_no_gradient
        )
        send.add_prim_attr("side_effect_io", True)

        def emit(address: Any, tensor: Any) -> Any:
            return ops.stop_gradient(send(address, ops.stop_gradient(tensor)))

        def watch(address: Any, tensor: Any) -> Any:
            return address(tensor)

        self.emit: Callable[[Any, Any], Any] = emit
        self.watch: Callable[[Any, Any], Any] = watch

    def address_of(self, site: int, is_gradient: bool) -> object:
        address, send = mindspore.Tensor([site, int(is_gradient)], mindspore.int64), self._send

        def send_gradient(gradient: Any) -> Any:
            return ops.depend(gradient, send(address, gradient))

        return ops.InsertGradientOf(send_gradient) if is_gradient else address

    def drain(self) -> list[Event]:
        private.wait_for_kernels()
        events, self._events = self._events, []
        return events


class FileSink:
    """Through ``TensorDump`` and ``DumpGradient``, for Ascend. They write ``.npy`` files."""

    #: The files come through a queue, and nothing tells when it is empty.
    _QUIET_SECONDS = 0.2
    _FILE = re.compile(r"(value|gradient)(\d+)_.*_(\d+)\.npy")

    def __init__(self, freeze: Freeze) -> None:
        self._freeze = freeze
        self._folder = tempfile.TemporaryDirectory(prefix="numprobe-")
        dump_value, dump_gradient = ops.TensorDump(), ops.DumpGradient()

        def emit(address: Any, tensor: Any) -> Any:
            dump_value(address, tensor)
            return 0

        def watch(address: Any, tensor: Any) -> Any:
            return dump_gradient(address, tensor, "out")

        self.emit: Callable[[Any, Any], Any] = emit
        self.watch: Callable[[Any, Any], Any] = watch

    def address_of(self, site: int, is_gradient: bool) -> object:
        return f"{self._folder.name}/{'gradient' if is_gradient else 'value'}{site}"

    def drain(self) -> list[Event]:
        private.wait_for_kernels()
        found = [(self._FILE.fullmatch(file.name), file) for file in self._settled_files()]
        events = []
        for _, kind, site, file in sorted((int(m[3]), m[1], m[2], f) for m, f in found if m):
            value = self._freeze(int(site), numpy.load(file, allow_pickle=False))
            file.unlink()
            if value is not None:
                events.append(Event(int(site), value, kind == "gradient"))
        return events

    def _settled_files(self) -> list[Path]:
        sizes: dict[Path, int] | None = None
        while sizes != (now := {f: f.stat().st_size for f in Path(self._folder.name).iterdir()}):
            sizes = now
            time.sleep(self._QUIET_SECONDS)
        return list(now)
