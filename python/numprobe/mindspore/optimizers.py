"""Records what an optimizer does to each parameter. Its inside, often a compiled graph, is not."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mindspore
from mindspore import nn

from numprobe._native import Capture, Kind, Phase, Ticket
from numprobe.mindspore.backward import record_gradients
from numprobe.mindspore.private import Tensor
from numprobe.models import Models
from numprobe.settings import note

# Each attribute under the name that PyTorch and the engine know it by.
_HYPERPARAMETERS = {
    "learning_rate": "lr",
    "weight_decay": "weight_decay",
    "eps": "eps",
    "epsilon": "eps",
    "momentum": "momentum",
    "dampening": "dampening",
    "beta1": "beta1",
    "beta2": "beta2",
    "loss_scale": "loss_scale",
}
_NOT_STATE = re.compile(r"_?(parameters|params|learning_rate|lrs)")


class Update(NamedTuple):
    """One parameter before a step."""

    parameter: Any
    inputs: dict[str, Any]
    #: The optimizer's own tensors for it, which the step changes in place.
    state: dict[str, Any]


def updates_of(optimizer: Any, read: Callable[[Any], object] = lambda value: value) -> list[Update]:
    """``read`` stands in for each tensor, if the step is recorded only after it has run."""
    groups = getattr(optimizer, "param_groups", None)
    if groups is None:
        parameters = list(optimizer.parameters)
        settings = _settings_of(optimizer, len(parameters))
    else:
        parameters = [parameter for group in groups for parameter in group["params"]]
        plain = [{key: _number(value) for key, value in group.items()} for group in groups]
        settings = [own for group, own in zip(groups, plain) for _ in group["params"]]
    lists = {
        name: value
        for name, value in vars(optimizer).items()
        if isinstance(value, mindspore.ParameterTuple)
        and len(value) == len(parameters)
        and not _NOT_STATE.fullmatch(name)
    }
    updates = []
    for position, (parameter, own) in enumerate(zip(parameters, settings)):
        state = {name: tensors[position] for name, tensors in lists.items()}
        if not isinstance(optimizer, nn.Cell):  # An imitation of PyTorch's, which fills this later.
            state = optimizer.state[parameter]
        before = {name: read(tensor) for name, tensor in state.items()}
        inputs = {"param": read(parameter), "grad": None, "state": before, **own, "params": None}
        updates.append(Update(parameter, inputs, state))
    return updates


def note_optimizer(capture: Capture, optimizer: Any, updates: Sequence[Update]) -> None:
    settings = updates[0].inputs if updates else {}
    note(capture, "optimizer", {"class": type(optimizer).__name__, **settings})


class OptimizerStep:
    """One step being recorded."""

    def __init__(
        self,
        capture: Capture,
        models: Models,
        optimizer: Any,
        updates: Sequence[Update],
        gradients: Sequence[Any],
        in_graph: bool = False,
    ) -> None:
        self._capture = capture
        given = [pair for pair in zip(updates, gradients) if pair[1] is not None]
        models.record_state()
        note_optimizer(capture, optimizer, updates)
        name = type(optimizer).__name__
        self._step = capture.begin(Kind.OPTIMIZER, name, "", {}, Phase.OPTIMIZER)
        pairs = [(update.parameter, gradient) for update, gradient in given]
        record_gradients(capture, models, pairs, final=True, opaque=in_graph)
        self._updates: list[tuple[Ticket, Update]] = []
        for update, gradient in given:
            path, name = models.owner_of(update.parameter) or ("", update.parameter.name)
            if models.follower is not None and not in_graph:
                models.follower.update(path, name, gradient, update.state)
            inputs = update.inputs | {"grad": gradient}
            ticket = capture.begin(Kind.UPDATE, name, path, inputs, Phase.OPTIMIZER, opaque=True)
            self._updates.append((ticket, update))

    def end(self, failed: bool = False) -> None:
        for ticket, update in self._updates:
            outputs = {} if failed else {"param": update.parameter, "state": update.state}
            self._capture.end(ticket, outputs, failed=failed, written=True)
        self._capture.end(self._step, {}, failed=failed)


def _settings_of(optimizer: Any, count: int) -> list[dict[str, Any]]:
    settings: list[dict[str, Any]] = [{} for _ in range(count)]
    for attribute, name in _HYPERPARAMETERS.items():
        value = getattr(optimizer, attribute, None)
        is_grouped = isinstance(value, (tuple, list)) and len(value) == count
        numbers = map(_number, value) if is_grouped else [_number(value)] * count  # type: ignore[arg-type]
        for own, number in zip(settings, numbers):
            if isinstance(number, (int, float)):
                own[name] = number
    return settings


def _number(value: Any) -> object:
    if not isinstance(value, Tensor):
        return value
    # The shortest decimal that gives this float32 is the number that the user wrote.
    return float(str(value.asnumpy().ravel()[0])) if value.size == 1 else None
