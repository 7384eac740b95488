"""Faults in the communication between two ranks, and the setups that both runs share."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from bench.accuracy import surgery
from bench.accuracy.answers import Answer
from bench.accuracy.workload import Workload


class GatherWithSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor) -> Tensor:
        parts = [torch.empty_like(value) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, value.contiguous())
        return torch.stack(parts)

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> Tensor:
        total = gradients.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total[distributed.get_rank()]


class GatherWithoutSum(GatherWithSum):
    @staticmethod
    def backward(context: Any, gradients: Tensor) -> Tensor:
        return gradients.clone(memory_format=torch.contiguous_format)[distributed.get_rank()]


class Gather(nn.Module):
    function: type[GatherWithSum] = GatherWithSum

    def forward(self, value: Tensor) -> Tensor:
        return self.function.apply(value)


class MixAcrossRanks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gather = Gather()

    def forward(self, value: Tensor) -> Tensor:
        return 0.5 * (value + self.gather(value).mean(0))


def data_parallel(workload: Workload) -> None:
    workload.wrap = DistributedDataParallel


def reduce_by_hand(workload: Workload, forgotten: str | None = None) -> None:
    def average_gradients() -> None:
        for name, parameter in workload.model.named_parameters():
            if parameter.grad is not None and name != forgotten:
                distributed.all_reduce(parameter.grad)
                parameter.grad.div_(distributed.get_world_size())

    workload.after_backward = average_gradients


def gradient_not_reduced(workload: Workload) -> Answer:
    name = f"{workload.sites.norm}.weight"
    reduce_by_hand(workload, forgotten=name)
    return Answer([workload.sites.norm], parameters=[name])


def gathered_activations(workload: Workload) -> None:
    surgery.follow_activation(workload, MixAcrossRanks())
    reduce_by_hand(workload)


def gather_backward_without_sum(workload: Workload) -> Answer:
    path = f"{workload.sites.activation}.1.gather"
    workload.module(path).function = GatherWithoutSum
    return Answer([path], phase="backward")
