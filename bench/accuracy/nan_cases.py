"""Runs for ``find_nan``: births of NaN or Inf, and healthy runs that hold such values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from bench.accuracy import surgery
from bench.accuracy.answers import Answer
from bench.accuracy.workload import Batch, Workload


def overflowing_mask(workload: Workload) -> Answer:
    for batch in workload.batches:
        # Left padding leaves the first query with no key to attend to.
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
        batch["attention_mask"][0, 0] = 0
    attention = workload.module(workload.sites.attention)
    if hasattr(attention, "c_attn"):
        # Trained scores spread widely, and all in the row must be below -16 to overflow.
        shift, weight = 80.0, attention.c_attn.weight.data.T
        biases = attention.c_attn.bias.data.chunk(3)[:2]
        weights = weight.chunk(3)[:2]
    else:
        shift, projections = 20.0, (attention.q_proj, attention.k_proj)
        for projection in projections:
            projection.bias = nn.Parameter(torch.zeros(projection.out_features))
        biases = [projection.bias.data for projection in projections]
        weights = [projection.weight.data for projection in projections]
    # RoPE hardly turns the last channel of a head, so opposite biases there shift every score.
    last = slice(attention.head_dim - 1, None, attention.head_dim)
    for sign, weight, bias in zip((1, -1), weights, biases, strict=True):
        weight[last] = 0
        bias[last] = sign * math.sqrt(shift / attention.scaling)
    return Answer([workload.sites.attention], phase="forward", ops=["add"], says="softmax")


def overflowing_linear(workload: Workload) -> Answer:
    path = workload.sites.projection
    _, output = surgery.observe(workload, path)
    surgery.scale_parameters(workload.module(path), 8e4 / output.max().item())
    return Answer([path], phase="forward", ops=["mm", "addmm", "convolution"])


class KlPenalty(nn.Module):
    def forward(self, log_ratio: Tensor) -> Tensor:
        return (log_ratio.exp() - log_ratio - 1).clamp(-10, 10).mean()


def clamped_exponential(workload: Workload) -> Answer:
    workload.model.kl = KlPenalty()

    def losses(model: nn.Module, batch: Batch) -> list[Tensor]:
        output = model(**batch)
        policy = output["logits"].log_softmax(-1)[..., 0].flatten()
        reference = policy.detach() + 0.1
        reference[-1] += 100
        return [output["loss"] + 0.1 * model.kl(reference - policy)]

    workload.losses = losses
    return Answer(["kl"], ops=["exp"], says="backward")


def infinite_masks(workload: Workload) -> None:
    def with_infinite_mask(forward: Callable[..., Any]) -> Callable[..., Any]:
        def masked(*args: Any, attention_mask: Tensor, **kwargs: Any) -> Any:
            mask = torch.zeros_like(attention_mask).masked_fill(attention_mask < 0, -math.inf)
            return forward(*args, attention_mask=mask, **kwargs)

        return masked

    def mask_last_class(logits: Tensor) -> Tensor:
        classes = logits.shape[-1]
        return logits.masked_fill(torch.arange(classes) == classes - 1, -math.inf)

    for path in workload.sites.attentions:
        attention = workload.module(path)
        attention.forward = with_infinite_mask(attention.forward)
    surgery.edit_output(workload.module(workload.sites.head), mask_last_class)


class CentreOnSelected(nn.Module):
    """Subtracts the mean of the elements above a threshold: 0 / 0 if there is none."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, value: Tensor) -> Tensor:
        selected = value > self.threshold
        return value - (value * selected).sum() / selected.sum()


def born_on_rank_one(workload: Workload) -> Answer:
    infinite_masks(workload)
    path = surgery.follow_activation(workload, CentreOnSelected(1e4 if workload.rank else 0.0))
    workload.steps = 2
    return Answer([path], phase="forward", ops=["div"], rank=1)


@contextmanager
def _empty_holds_nan() -> Iterator[None]:
    # In this mode PyTorch fills new memory with NaN, the worst that it could hold by chance.
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def uninitialised_memory(workload: Workload) -> None:
    def through_buffer(value: Tensor) -> Tensor:
        buffer = torch.empty(len(value) + 1, *value.shape[1:])
        buffer[:1] = value[:1]
        buffer[1:-1] = value[1:]
        return buffer[:-1]

    surgery.edit_output(workload.module(workload.sites.activation), through_buffer)
    workload.contexts.append(_empty_holds_nan())


def skipped_step(workload: Workload) -> Answer:
    workload.master_weights = True
    workload.steps = 2
    # The first step overflows and the second does not.
    workload.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24, backoff_factor=2.0**-18)
    return Answer(says="skip")
