"""What Megatron Core's modules and parameters say of their place in the whole model."""

from __future__ import annotations

import sys
from collections.abc import Iterable

import torch
from torch import nn

from numprobe.models import Split
from numprobe.torch.anatomy import TorchAnatomy

_PARALLEL_STATE = "megatron.core.parallel_state"


class MegatronAnatomy(TorchAnatomy):
    """Any other model is as in ``TorchAnatomy``."""

    def children(self, module: nn.Module) -> Iterable[tuple[str, nn.Module]]:
        """Each stage of a pipeline lists its layers from 0, and they know their own numbers."""
        children = list(module.named_children())
        if not isinstance(module, nn.ModuleList) or _PARALLEL_STATE not in sys.modules:
            return children
        numbers = [vars(child).get("layer_number") for _, child in children]
        if not all(isinstance(n, int) and n > 0 for n in numbers) or len({*numbers}) < len(numbers):
            return children
        return [(str(vars(child)["layer_number"] - 1), child) for _, child in children]

    def split_of(self, module: nn.Module, parameter: torch.Tensor) -> Split | None:
        if not getattr(parameter, "tensor_model_parallel", False):
            return None
        group = getattr(module, "tp_group", None)
        if group is None and _PARALLEL_STATE in sys.modules:
            state = sys.modules[_PARALLEL_STATE]
            is_expert = not getattr(parameter, "allreduce", True)
            group = (
                state.get_expert_tensor_parallel_group(check_initialized=False)
                if is_expert
                else state.get_tensor_model_parallel_group(check_initialized=False)
            )
        if group is None or group.size() == 1:
            return None
        dim, stride = vars(parameter)["partition_dim"], vars(parameter).get("partition_stride", 1)
        return Split(dim, group.size(), group.rank(), stride)
