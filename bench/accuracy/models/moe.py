"""The Llama with a top-2 mixture of four experts, and a shared one, in place of each MLP."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor, nn

from bench.accuracy.models import llama
from bench.accuracy.workload import Workload

ROUTING_SCALE = 2.5
_EXPERTS = 4


class Expert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up_proj = nn.Linear(llama.WIDTH, 48, bias=False)
        self.act_fn = nn.SiLU()
        self.down_proj = nn.Linear(48, llama.WIDTH, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.down_proj(self.act_fn(self.up_proj(tokens)))


class Router(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Linear(llama.WIDTH, _EXPERTS, bias=False)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        weights, chosen = self.gate(tokens).softmax(-1, dtype=torch.float32).topk(2)
        weights = weights / weights.sum(-1, keepdim=True) * ROUTING_SCALE
        return weights.to(tokens.dtype), chosen


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = Router()
        self.experts = nn.ModuleList(Expert() for _ in range(_EXPERTS))
        self.shared = Expert()

    def route(self, tokens: Tensor) -> Tensor:
        weights, chosen = self.router(tokens)
        mixed = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, slots = torch.where(chosen == number)
            mixed.index_add_(0, rows, expert(tokens[rows]) * weights[rows, slots, None])
        return mixed

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, 1)
        return (self.route(tokens) + self.shared(tokens)).view_as(hidden)


def build(seed: int, rank: int) -> Workload:
    workload = llama.build(seed, rank)
    sites = workload.sites
    for block in sites.blocks:
        workload.module(block).mlp = Mixture()
    writers = [
        path for path, _ in workload.model.named_modules() if path.endswith(("o_proj", "down_proj"))
    ]
    workload.sites = replace(
        sites, norm_feeders=(sites.stem, *writers), activation=f"{sites.mlp}.shared.act_fn"
    )
    return workload
