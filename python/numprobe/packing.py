"""``numprobe.pack_configuration``."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import random
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from numprobe import _native
from numprobe.frameworks import framework_of, monitoring_of
from numprobe.gradients import leaves
from numprobe.models import checked_roots, named_modules
from numprobe.options import StrPath
from numprobe.patch import Patch, turn

_RANDOM_FUNCTIONS = {
    "random": "seed random randint uniform choice shuffle",
    "numpy.random": "seed rand randn randint choice normal shuffle permutation",
    "torch": "manual_seed rand randn randint randperm rand_like randn_like randint_like",
    "mindspore": "set_seed manual_seed",
    "mindspore.ops": "rand randn randint",
}


class RandomCalls:
    """Counts calls of the usual random functions by their line, from now until it is packed."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str, int | None]] = Counter()
        modules = sys.modules | {"random": random}
        self._patches = [
            Patch(modules[module], name, functools.partial(self._wrap, f"{module}.{name}"))
            for module, names in _RANDOM_FUNCTIONS.items()
            for name in names.split()
            if hasattr(modules.get(module), name)
        ]
        turn(self._patches, True)

    def finish(self) -> dict[str, list[dict[str, object]]]:
        turn(self._patches, False)
        calls: dict[str, list[dict[str, object]]] = {}
        for (name, frame, seed), count in self._counts.items():
            site: dict[str, object] = {"count": count, "stack": [frame]}
            calls.setdefault(name, []).append(site if seed is None else site | {"seed": str(seed)})
        return calls

    def _wrap(self, name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def draw(*args: Any, **kwargs: Any) -> Any:
            (caller,) = traceback.extract_stack(sys._getframe(1), 1)
            frame = f"File {caller.filename}, line {caller.lineno}, in {caller.name}, {caller.line}"
            is_seed = name.endswith("seed") and args and isinstance(args[0], int)
            self._counts[name, frame, args[0] if is_seed else None] += 1
            return original(*args, **kwargs)

        return draw


class _FirstCalls:
    """Packs the weights and the inputs when the model is called, for so many calls."""

    def __init__(self, path: Path, model: object, calls: int, draws: RandomCalls | None) -> None:
        self._framework = monitoring_of(framework_of(model))
        self._anatomy = self._framework.Anatomy()
        self._roots = checked_roots(model, self._anatomy)
        self._path = path
        self._calls = calls
        self._seen = 0
        self._draws = draws
        self._unhook = self._framework.before_calls(next(iter(self._roots.values())), self._pack)

    def _pack(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        step, rank = self._seen, self._framework.rank_and_world_size()[0]
        self._seen += 1
        if self._seen >= self._calls:
            self._unhook()
        try:
            inputs = leaves({"args": args, "kwargs": kwargs})
            members = {f"dataset/step{step}/rank{rank}/dataset.json": self._describe(inputs)}
            if step == 0:
                members[f"weights/step0/rank{rank}/weight.json"] = self._describe(self._weights())
            if step == 0 and self._draws is not None:
                members[f"random/rank{rank}.json"] = json.dumps(self._draws.finish())
            _native.add_to_pack(self._path, members)
        except Exception as error:  # The run must go on.
            print(f"numprobe: warning: call {step} is not packed: {error}", file=sys.stderr)

    def _weights(self) -> Iterable[tuple[str, Any]]:
        for _, path, module in named_modules(self._roots, self._anatomy):
            for is_parameter, name, tensor in self._anatomy.own_state(module):
                if is_parameter:
                    yield f"{path}.{name}".lstrip("."), tensor

    def _describe(self, named: Iterable[tuple[str, Any]]) -> str:
        bridge, figures = self._framework.Bridge(), {}
        for name, value in named:
            if isinstance(value, bridge.tensor_type):
                host = bridge.to_host(value)
                figures[name] = _native.describe_for_pack(bridge.describe(host))
        return json.dumps(figures)


def pack_configuration(
    path: StrPath,
    model: object = None,
    *,
    files: StrPath | Iterable[StrPath] = (),
    batches: int = 3,
    random_calls: RandomCalls | None = None,
) -> None:
    """Write what decides this job's numbers into the zip file ``path``.

    Args:
        model: Its weights and inputs are added when it is called.
        files: Shell scripts, which are not run, and YAML or JSON files.
        batches: For how many calls of the model.
        random_calls: Made earlier, to count from there. By default they count from now.

    Raises:
        ValueError: A file cannot be read or written.
    """
    given = [files] if isinstance(files, str) or hasattr(files, "__fspath__") else list(files)
    members = _native.static_members(given)
    installed = {one.name: one.version for one in importlib.metadata.distributions()}
    members["pip"] = "".join(f"{name}={version}\n" for name, version in installed.items())
    if model is None or monitoring_of(framework_of(model)).rank_and_world_size()[0] == 0:
        _native.add_to_pack(path, members)
    if model is not None:
        _FirstCalls(Path(path).absolute(), model, batches, random_calls or RandomCalls())
