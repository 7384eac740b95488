"""What a framework's adapter gives to the rest of numprobe."""

from __future__ import annotations

import enum
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import Any, NamedTuple, Protocol

from numprobe._native import CALLS_NOT_RECORDED, Capture, Summary

_OWN_FOLDER = f"{Path(__file__).parent}{os.sep}"
_PRINTED_FRAME = re.compile(r'File "(.*)", line (\d{1,9}), in (.*)(?:\n +(?! |File ")(.*))?')


class Shard(NamedTuple):
    """Where a rank's part lies in the tensor that all ranks hold together."""

    whole_shape: Sequence[int]
    offset: Sequence[int]
    partial: bool


class TensorDescription(NamedTuple):
    dtype: str
    shape: Sequence[int]
    strides: Sequence[int] = ()
    address: int = 0
    #: A weakly referenceable object that lives as long as the memory; None if there is none.
    #: If the framework has no such object: the address at which the allocation begins.
    storage: object = None
    #: Whether the address can be read as it is. If not, the engine calls ``to_host``.
    in_place: bool = True
    shard: Shard | None = None
    #: Why data that exists cannot be read; it is counted as a gap.
    problem: str | None = None
    #: Where ``storage`` is an address: whether an operator is known to have made the tensor.
    is_computed: bool = False
    #: Whether the summary is taken by the bridge's ``queue``.
    is_on_device: bool = False

    def as_part(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        whole_shape: Sequence[int],
        offset: Sequence[int],
    ) -> TensorDescription:
        """As a shard that was declared, for which an axis may have become two."""
        return self._replace(shape=shape, strides=strides, shard=Shard(whole_shape, offset, False))


class Arrival(NamedTuple):
    """What has reached the host of a tensor."""

    ticket: int
    summary: Summary
    #: Its ``storage`` keeps the address valid.
    elements: TensorDescription | None


class DeviceQueue(Protocol):
    """Summarises tensors where they lie, without waiting for the device."""

    def submit(self, tensor: Any, description: TensorDescription, stride: int) -> int | None:
        """Return a ticket, or None while a graph is captured.

        Unless ``stride`` is 0, every so many elements come along.
        """

    def submit_rows(
        self, tensor: Any, description: TensorDescription, width: int, buckets: int
    ) -> int | None:
        """The same for sketches of rows, which arrive as float32 elements, without a summary."""

    def collect(self, waits: bool) -> list[Arrival]:
        """What has arrived; with ``waits``, all that was submitted."""


class FrameRole(enum.IntEnum):
    USER = 0
    FRAMEWORK = 1
    HIDDEN = 2
    #: The entry to a backward pass. Stacks stop here.
    BOUNDARY = 3
    #: What runs below it only serves to compile, and is not recorded.
    COMPILER = 4
    #: Generated from a graph. The bridge's ``origin_of(code, line)`` says where a line came from.
    GRAPH = 5


class SourceFrame(NamedTuple):
    file: str
    line: int
    function: str
    code: str
    in_framework: bool


class PlainTensors(NamedTuple):
    """Lets the engine read host tensors of these types without running Python code."""

    types: tuple[type, ...]
    #: The capsule of DLPack's C exchange interface.
    exchange: object
    storage_of: Callable[[Any], object]
    storage_address: Callable[[Any], int]
    storage_bytes: Callable[[Any], int]
    #: Whether the tensor's memory differs from its elements.
    is_lazy: Callable[[Any], bool]
    #: False if host tensors go to the queue too.
    reads_host_in_place: bool


class TensorBridge(Protocol):
    """How the engine looks at a framework's objects."""

    tensor_type: type
    plain: PlainTensors | None
    queue: DeviceQueue | None
    is_grad_enabled: Callable[[], bool]
    #: Types such as dtype and device, recorded by their text.
    setting_types: tuple[type, ...]

    def describe(self, tensor: Any) -> TensorDescription: ...
    def to_host(self, tensor: Any) -> Any: ...
    def frame_role(self, code: CodeType) -> FrameRole: ...


class Adapter(Protocol):
    """Feeds one framework's calls to a capture."""

    capture: Capture
    tensor_type: type

    def finish_step(self) -> None:
        """Record what is only known at the end of a step."""

    def follow_capture(self) -> None:
        """Hook into the framework if the capture wants calls now, and out of it if not."""

    def report_to(
        self, on_model: Callable[[object], None] | None, on_step: Callable[[], None] | None
    ) -> None:
        """Tell of each call of a module from outside any other, and of each optimizer step."""

    def save(self, name: str, value: object) -> None: ...


def frame_role(code: CodeType, framework_folders: tuple[str, ...]) -> FrameRole:
    if code.co_filename.startswith(_OWN_FOLDER):
        return FrameRole.BOUNDARY if code.co_name == "run_backward" else FrameRole.HIDDEN
    return FrameRole.FRAMEWORK if code.co_filename.startswith(framework_folders) else FrameRole.USER


def frames_in(traceback: str, framework_folders: tuple[str, ...]) -> list[SourceFrame]:
    """Those of a stack as Python prints it, which is how exporters keep it."""
    return [
        SourceFrame(file, int(line), function, code, any(map(file.__contains__, framework_folders)))
        for file, line, function, code in _PRINTED_FRAME.findall(traceback)
        if not file.startswith(_OWN_FOLDER)
    ]


def folder_of(package: ModuleType) -> str:
    return f"{Path(package.__file__ or '').parent}{os.sep}"


def rank_from_environment(rank_name: str, size_name: str) -> tuple[int, int]:
    """The rank and the world size that a launcher has announced, or those of a single process."""
    rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
    return (int(rank), int(size)) if rank.isdecimal() and size.isdecimal() else (0, 1)


class WrongGoldenRun(ValueError):
    """The run is to follow one of another model. Only this stops a run that is recorded."""


class Guard:
    """A ``with`` block whose failure is a gap in the recording and not the end of the run."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if not isinstance(error, Exception) or isinstance(error, WrongGoldenRun):
            return False
        self._capture.add_gap(CALLS_NOT_RECORDED, repr(error))
        return True
