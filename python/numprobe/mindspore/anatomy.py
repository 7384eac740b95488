"""How MindSpore builds models of cells, and its imitations of PyTorch build them of modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from mindspore import nn
from mindspore.experimental import optim

from numprobe.mindspore import imitations, private

OPTIMIZERS = (nn.Optimizer, optim.Optimizer)
#: Cells of MindSpore's that work on gradients. They are no part of a model.
GRADIENT_WORK = ("_ClipByGlobalNorm", "DistributedGradReducer")
_WRAPPERS = ((nn.TrainOneStepCell, "network"), (nn.WithLossCell, "_backbone"))
_WRAPPERS_BY_NAME = {
    "WithEvalCell": "_network",
    "_OutputTo32": "_backbone",
    "AmpDecorator": "_backbone",
}
#: Those of the imitations of PyTorch.
_CONTAINERS = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
_STATISTICS = ("moving_", "running_", "num_batches_tracked")


class MindSporeAnatomy:
    module_name = "mindspore.nn.Cell"

    def __init__(self) -> None:
        self.other_modules = imitations.module_classes()

    def is_module(self, value: object) -> bool:
        return isinstance(value, (nn.Cell, *self.other_modules))

    def is_container(self, module: Any) -> bool:
        return (
            isinstance(module, (nn.CellList, nn.CellDict)) or type(module).__name__ in _CONTAINERS
        )

    def children(self, module: Any) -> Iterable[tuple[str, Any]]:
        named = (
            private.sub_cells(module) if isinstance(module, nn.Cell) else module.named_children()
        )
        return [
            item for item in named if item[1] is not None and not isinstance(item[1], OPTIMIZERS)
        ]

    def own_state(self, module: Any) -> Iterator[tuple[bool, str, Any]]:
        if not isinstance(module, nn.Cell):
            yield from ((True, n, p) for n, p in module.named_parameters(recurse=False))
        elif self.wrapped_name(module) is None:
            # A cell that keeps a ParameterTuple lists those parameters under their full names.
            for name, parameter in private.own_parameters(module):
                if parameter is not None and "." not in name:
                    yield not name.startswith(_STATISTICS), name, parameter
        yield from ((False, n, b) for n, b in module.named_buffers(recurse=False))

    def split_of(self, module: Any, parameter: Any) -> None:
        return None

    def wrapped_name(self, module: Any) -> str | None:
        for kind, name in _WRAPPERS:
            if isinstance(module, kind):
                return name
        return _WRAPPERS_BY_NAME.get(type(module).__name__)

    def gradient_of(self, parameter: Any) -> Any:
        """Only the imitations keep a gradient with its parameter."""
        return getattr(parameter, "grad", None)
