"""``save``, ``save_grad`` and ``step`` of ``msprobe.mindspore``: .npy files without a debugger.

MindSpore compiles the first two, so they keep to the Python that it understands.
"""

from __future__ import annotations

import atexit
import functools
from pathlib import Path
from typing import Any, NamedTuple

import mindspore
import numpy
from mindspore import ops

from numprobe.mindspore.collectives import rank_and_world_size
from numprobe.mindspore.graph.sinks import make_sink
from numprobe.mindspore.host import dtype_name
from numprobe.msprobe.configuration import warn


class _Site(NamedTuple):
    folder: Path
    name: str
    dtype: str
    is_gradient: bool


class _Files:
    def __init__(self) -> None:
        self.sink = make_sink(self._write)
        self._step = 0
        self._written = 0
        self._sites: list[_Site] = []
        self._addresses: dict[_Site, object] = {}
        atexit.register(self.sink.drain)

    def address_of(self, site: _Site) -> object:
        if site not in self._addresses:
            self._addresses[site] = self.sink.address_of(len(self._sites), site.is_gradient)
            self._sites.append(site)
        return self._addresses[site]

    def end_step(self) -> None:
        self.sink.drain()
        self._step += 1

    def _write(self, number: int, array: Any) -> None:
        root, name, dtype, _ = self._sites[number]
        folder = root / f"step{self._step}" / f"rank{rank_and_world_size()[0]}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            numpy.save(folder / f"{name}_{dtype}_{self._written}.npy", numpy.asarray(array, dtype))
        except OSError as error:  # The run must go on.
            warn(f"{name!r} is not saved: {error}")
        self._written += 1


@functools.cache
def _files() -> _Files:
    """One for a process, as ``step`` demands. It is made once the device has been chosen."""
    return _Files()


@mindspore.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
def _sender(is_gradient: bool) -> Any:
    return _files().sink.watch if is_gradient else _files().sink.emit


@mindspore.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
def _address(save_dir: Any, path: Any, dtype: object, is_gradient: bool) -> object:
    name = ".".join(map(str, path)).replace("/", "_") + ("_grad" if is_gradient else "")
    stored = "float32" if dtype == mindspore.bfloat16 else dtype_name(dtype)
    return _files().address_of(_Site(Path(save_dir).absolute(), name, stored, is_gradient))


def _save(save_dir: Any, path: Any, data: Any) -> Any:
    """Returns the receipts."""
    receipts: Any = ()
    if isinstance(data, mindspore.Tensor):
        sent = ops.cast(data, mindspore.float32) if data.dtype == mindspore.bfloat16 else data
        receipts = (_sender(False)(_address(save_dir, path, data.dtype, False), sent),)
    elif isinstance(data, (tuple, list)):
        for position in range(len(data)):
            receipts += _save(save_dir, path + (position,), data[position])  # noqa: RUF005
    elif isinstance(data, dict):
        for key, item in data.items():
            receipts += _save(save_dir, path + (key,), item)  # noqa: RUF005
    elif data is not None:
        raise TypeError("save takes tensors, and lists, tuples and dicts of them.")
    return receipts


def save(save_dir: str, name: str, data: Any) -> None:
    """Write ``save_dir/stepS/rankR/NAME_DTYPE_N.npy`` for each tensor in ``data``."""
    _save(save_dir, (name,), data)


def save_grad(save_dir: str, name: str, data: Any) -> Any:
    """Write the gradient of ``data`` as ``NAME_grad``. Go on with the result in its place."""
    if not isinstance(data, mindspore.Tensor):
        raise TypeError("save_grad takes one tensor.")
    return _sender(True)(_address(save_dir, (name,), data.dtype, True), data)


def step() -> None:
    """From now on, write into the next step's folder. Call it outside compiled code."""
    _files().end_step()
