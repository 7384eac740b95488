"""Watches the functions of ``torch.distributed``, or of a module that imitates it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numprobe._native import Quantity
from numprobe.gradients import leaves
from numprobe.monitoring.watch import Watch, side_names
from numprobe.patch import Patch, turn

# The positions of the argument that goes in, and of that which is filled.
_IN_PLACE, _INTO_FIRST = (0, 0), (1, 0)
_FUNCTIONS: dict[str, tuple[int | None, int | None]] = {
    "all_reduce": _IN_PLACE,
    "reduce": _IN_PLACE,
    "broadcast": (None, 0),
    "all_gather": _INTO_FIRST,
    "all_gather_into_tensor": _INTO_FIRST,
    "all_gather_single": _INTO_FIRST,
    "reduce_scatter": _INTO_FIRST,
    "reduce_scatter_tensor": _INTO_FIRST,
    "reduce_scatter_single": _INTO_FIRST,
    "all_to_all": _INTO_FIRST,
    "all_to_all_single": _INTO_FIRST,
    "send": (0, None),
    "recv": (None, 0),
}


class Communication:
    def __init__(self, watch: Watch, module: object) -> None:
        self._watch = watch
        self._patches = [
            Patch(module, name, functools.partial(self._wrap, name))
            for name in _FUNCTIONS
            if hasattr(module, name)
        ]
        self._waits: dict[type, Patch] = {}
        self._pending: dict[int, tuple[object, Callable[[], None]]] = {}

    def install(self) -> None:
        self._pending.clear()
        turn(self._patches, True)

    def remove(self) -> None:
        self._pending.clear()
        turn([*self._patches, *self._waits.values()], False)

    def _wrap(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        keys = list(inspect.signature(original).parameters)

        @functools.wraps(original)
        def communicate(*args: Any, **kwargs: Any) -> Any:
            if not self._watch.admits_collective(name):
                return original(*args, **kwargs)
            given = dict(zip(keys, args)) | kwargs
            taken, filled = (None if i is None else given.get(keys[i]) for i in _FUNCTIONS[name])
            self._observe(name, "input", taken)
            work = original(*args, **kwargs)
            if not given.get("async_op") or work is None:
                self._observe(name, "output", filled)
                return work
            with self._watch.guard:
                self._pending[id(work)] = work, lambda: self._observe(name, "output", filled)
                wait = Patch(type(work), "wait", self._wrap_wait)
                self._waits.setdefault(type(work), wait).install()
            return work

        return communicate

    def _wrap_wait(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def wait(work: object, *args: Any, **kwargs: Any) -> Any:
            result = original(work, *args, **kwargs)
            if (pending := self._pending.pop(id(work), None)) is not None:
                pending[1]()
            return result

        return wait

    def _observe(self, function: str, side: str, value: object) -> None:
        tensors = [leaf for _, leaf in leaves(value)]
        names = side_names(function, side, len(tensors))
        self._watch.observe_all(Quantity.COMMUNICATION, zip(names, tensors))
