"""Code that is compiled into a graph to send out what its cells take and return."""

from __future__ import annotations

import enum
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import mindspore
from mindspore import ops

from numprobe.mindspore import saving
from numprobe.mindspore.anatomy import OPTIMIZERS
from numprobe.mindspore.graph.sinks import Sink
from numprobe.mindspore.host import dtype_name
from numprobe.patch import Patch


class Role(enum.IntEnum):
    OPEN = 0
    INPUT = 1
    OUTPUT = 2
    CLOSE = 3


class Reach(enum.IntEnum):
    """What taps send. Each includes those before it."""

    OPTIMIZERS = 0
    VALUES = 1
    GRADIENTS = 2


class Site(NamedTuple):
    """A place in a graph that sends a tensor."""

    #: A cell, or the name of a saved value.
    owner: weakref.ref[Any] | str
    role: Role
    #: The keys and positions that lead to the tensor, such as ``("args", 0)``.
    path: tuple[str | int, ...]
    dtype: str


class Taps:
    """While armed, whatever MindSpore compiles has taps."""

    def __init__(self, sites: list[Site], sink: Sink) -> None:
        self._sites = sites
        self._sink = sink
        self._cells: list[Any] = []
        self._patches: list[Patch] = []
        self._used: dict[int, weakref.ref[Any]] = {}
        self._tap, self._mark = self._graph_functions()

    def arm(self, cells: Iterable[Any], reach: Reach) -> None:
        self._cells = [cell for cell in cells if reach or isinstance(cell, OPTIMIZERS)]
        self._used = {}
        on_save, on_save_grad = self._saving_functions()
        self._patches = [
            Patch(saving, "on_save", lambda _: on_save),
            Patch(saving, "on_save_grad", lambda _: on_save_grad),
        ]
        for number, cell in enumerate(self._cells):
            self._patches.append(
                Patch(cell, "construct", self._wrapper_for(number, cell, reach is Reach.GRADIENTS))
            )
        for patch in self._patches:
            patch.install()

    def disarm(self) -> list[weakref.ref[Any]]:
        """Returns the cells that were compiled, the outer ones first."""
        while self._patches:
            self._patches.pop().remove()
        self._cells = []
        return list(self._used.values())

    def _add_site(self, owner: int | str, role: int, path: Any, dtype: object) -> int:
        known: weakref.ref[Any] | str
        if isinstance(owner, str):
            known = owner
        else:
            known = self._used.setdefault(owner, weakref.ref(self._cells[owner]))
        self._sites.append(Site(known, Role(role), tuple(path), dtype_name(dtype)))
        return len(self._sites) - 1

    def _graph_functions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        emit, watch = self._sink.emit, self._sink.watch
        nothing = mindspore.Tensor([0], mindspore.int32)
        inexact = (mindspore.float16, mindspore.bfloat16, mindspore.float32, mindspore.float64)

        @mindspore.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
        def new_site(owner: int | str, role: int, path: Any, dtype: object) -> int:
            return self._add_site(owner, role, path, dtype)

        # Not both in a tuple. Once a process has differentiated a write in place and then a view,
        # MindSpore fails on a constant tuple that holds an operator.
        @mindspore.constexpr(reuse_result=False)  # type: ignore[untyped-decorator]
        def address_of(site: int, is_gradient: bool) -> object:
            return self._sink.address_of(site, is_gradient)

        # MindSpore drops a tap whose receipt nothing uses, so a mark comes `after` the receipts.
        def mark(owner: Any, role: Any, after: Any) -> Any:
            site = new_site(owner, role, (), mindspore.int32)
            return emit(address_of(site, False), ops.depend(nothing, after))

        def tap(owner: Any, role: Any, path: Any, value: Any, with_gradient: Any) -> Any:
            """Returns what to go on with, and the receipts."""
            receipts: Any = ()
            if isinstance(value, mindspore.Tensor):
                site = new_site(owner, role, path, value.dtype)
                receipts = (emit(address_of(site, False), value),)
                # A parameter that went through an operator could no longer be assigned to.
                is_parameter = isinstance(value, mindspore.Parameter)
                if with_gradient and value.dtype in inexact and not is_parameter:
                    value = watch(address_of(site, True), value)
                if not is_parameter:
                    value = ops.depend(value, receipts[0])  # It is sent before it is overwritten.
                return value, receipts
            if isinstance(value, (tuple, list)):
                items: Any = ()
                for position in range(len(value)):
                    item, own = tap(owner, role, path + (position,), value[position], with_gradient)  # noqa: RUF005
                    items += (item,)
                    receipts += own
                return list(items) if isinstance(value, list) else items, receipts
            if isinstance(value, dict):
                named = {}
                for key, item in value.items():
                    tapped, own = tap(owner, role, path + (key,), item, with_gradient)  # noqa: RUF005
                    named[key] = tapped
                    receipts += own
                return named, receipts
            return value, receipts

        return tap, mark

    def _wrapper_for(self, number: int, cell: Any, with_gradient: bool) -> Callable[[Any], Any]:
        tap, mark = self._tap, self._mark
        opens, takes, returns, closes = map(int, Role)

        def wrap(original: Any) -> Any:
            def construct(self: Any, *args: Any, **kwargs: Any) -> Any:
                mark(number, opens, None)
                args, of_args = tap(number, takes, ("args",), args, with_gradient)
                kwargs, of_kwargs = tap(number, takes, (), kwargs, with_gradient)
                result, of_result = tap(
                    number, returns, ("out",), original(*args, **kwargs), with_gradient
                )
                mark(number, closes, of_args + of_kwargs + of_result)
                return result

            def step(self: Any, gradients: Any, *args: Any) -> Any:
                mark(number, opens, None)
                mark(number, closes, tap(number, takes, ("args",), gradients, False)[1])
                return original(gradients, *args)

            return types.MethodType(step if isinstance(cell, OPTIMIZERS) else construct, cell)

        return wrap

    def _saving_functions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        tap, mark = self._tap, self._mark
        opens, _, returns, closes = map(int, Role)

        def keep(name: Any, value: Any, with_gradient: Any) -> Any:
            mark(name, opens, None)
            result, receipts = tap(name, returns, ("out",), value, with_gradient)
            mark(name, closes, receipts)
            return result

        def on_save(name: Any, value: Any) -> Any:
            return keep(name, value, False)

        def on_save_grad(name: Any, value: Any) -> Any:
            return keep(name, value, True)

        return on_save, on_save_grad
