"""Attributes that are replaced while a recording runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Protocol


class Switch(Protocol):
    """A way into a framework. Either method may be called again without effect."""

    def install(self) -> None: ...
    def remove(self) -> None: ...


def turn(switches: Iterable[Switch], on: bool) -> None:
    for switch in switches:
        switch.install() if on else switch.remove()


class Patch:
    """Replaces ``owner.name`` by ``wrap(original)``.

    If someone else has patched over it, ``remove`` leaves the wrapper where it is, so a wrapper
    must do no harm once its recording has ended.
    """

    def __init__(self, owner: object, name: str, wrap: Callable[[Any], Any]) -> None:
        self._owner = owner
        self._name = name
        self._wrap = wrap
        self._original: Any = None
        self._wrapper: Any = None
        self._is_inherited = False

    def install(self) -> None:
        if self._wrapper is None:
            self._original = vars(self._owner).get(self._name)
            self._is_inherited = self._name not in vars(self._owner)
            self._wrapper = self._wrap(getattr(self._owner, self._name))
            setattr(self._owner, self._name, self._wrapper)

    def remove(self) -> None:
        if self._wrapper is not None and vars(self._owner).get(self._name) is self._wrapper:
            if self._is_inherited:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, self._original)
            self._wrapper = None
