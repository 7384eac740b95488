"""What msprobe's interface needs of a framework, beside its adapter."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Optional, Protocol

from numprobe._native import LoadedInputs
from numprobe.adapter import Adapter
from numprobe.gradients import Handle, Listener
from numprobe.models import Anatomy, Models, ModuleObserver
from numprobe.patch import Patch, Switch
from numprobe.perturbation import Perturber
from numprobe.silence import Silence

Node = Any
#: Names a call by its object, or leaves it out.
NameOf = Callable[[Any], Optional[str]]


class Api(NamedTuple):
    prefix: str
    owner: object
    name: str


class ObservableAdapter(Adapter, Protocol):
    models: Models
    perturber: Perturber

    def observe_modules(self, observer: ModuleObserver) -> None: ...


class InputLoader(Switch, Protocol):
    def finish(self) -> None:
        """At the end of its step."""


class Graph(Protocol):
    """A framework's graph of backward nodes. They have ``next_functions`` and take hooks."""

    def source_of(self, value: object) -> tuple[Node, int] | None:
        """The node and its output that ``value`` is, if a gradient will reach it."""

    def key_of(self, node: Node) -> Hashable:
        """Also takes what ``source_of`` gives in place of a leaf's node."""

    def is_leaf(self, node: Node) -> bool: ...

    def unrecorded(self) -> contextlib.AbstractContextManager[object]: ...


class Frontend(Graph, Protocol):
    #: As dump.json names it.
    name: str
    #: Whether an API's backward entry shows its last node, and not all its inputs' gradients.
    shows_last_node: bool
    anatomy: Anatomy
    #: Set where backward operators cannot be perturbed as they run. It takes an API's call.
    perturb_gradients: Callable[..., None] | None

    def make_adapter(self, path: Path, options: str, model: object) -> ObservableAdapter: ...
    def kernel_adapter(self, path: Path, options: str) -> Adapter: ...
    def require_graphs(self) -> None:
        """After a step at level L2: raise ValueError if no kernel can have been dumped."""

    def apis(self) -> Iterable[Api]: ...

    def custom_operators(self, namespaces: Sequence[str] | None) -> Iterable[Api]:
        """Those that are registered by now. None stands for the default namespace."""

    def input_loader(
        self, load: LoadedInputs, folder: Path, stems: Mapping[int, str], silence: Silence
    ) -> InputLoader:
        """``stems`` has, by the id of each module, how the names of its entries begin."""

    def rank(self) -> int | None:
        """None for a process that is no part of a job."""

    def describe(self, value: object, name: str) -> Mapping[str, object] | None:
        """The record of an argument that is the framework's own and no tensor."""

    def watch_gradient(self, parameter: Any, listener: Listener) -> Handle | None:
        """None where the gradient that the adapter records after the pass is the right one."""

    def is_compiling(self) -> bool: ...
    def in_backward(self) -> bool: ...

    def adapt(self, wrapper: Callable[..., Any], original: Any) -> None:
        """Let the framework's compilers see through a wrapper."""

    def callables_in(self, roots: Iterable[Any]) -> Iterable[tuple[Api, NameOf]]:
        """The ``__call__`` of the objects in a model that count as APIs."""

    def hide_from_compiler(self, calls: Switch) -> list[Patch]:
        """Patches that have ``calls`` removed while the framework compiles, if it needs that."""
