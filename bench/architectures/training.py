"""Trains a model in one of several settings, with or without numprobe."""

from __future__ import annotations

import statistics
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import numprobe
from bench.architectures.chips import OtherProducts
from bench.architectures.models import Batch

#: The loss and the gradients of the first step.
Outcomes = dict[str, Tensor]

#: Those that are float32 throughout.
PLAIN_SETTINGS = ("other kernels", "sdpa", "checkpointing")
SETTINGS = (*PLAIN_SETTINGS, "tf32", "autocast", "bfloat16")


def train(
    model: nn.Module,
    batches: list[Batch],
    setting: str = "float32",
    kernels: AbstractContextManager[Any] | None = None,
    folder: Path | None = None,
    **options: Any,
) -> Outcomes:
    """`options` are those of the recording into `folder`."""
    dtype = torch.bfloat16 if setting == "bfloat16" else torch.float32
    optimizer = torch.optim.AdamW(model.to(dtype).parameters(), lr=5e-4)
    if setting == "checkpointing":
        model.gradient_checkpointing_enable()
    # numprobe reads these to learn what precision to expect.
    torch.set_float32_matmul_precision("high" if setting == "tf32" else "highest")
    torch.backends.mkldnn.conv.fp32_precision = "tf32" if setting == "tf32" else "ieee"
    batches = [
        {name: x.to(dtype) if x.is_floating_point() else x for name, x in batch.items()}
        for batch in batches
    ]
    outcomes: Outcomes = {}
    with ExitStack() as stack:
        if setting in ("other kernels", "tf32"):
            stack.enter_context(OtherProducts(tf32=setting == "tf32"))
        if kernels is not None:
            stack.enter_context(kernels)
        recording = folder and numprobe.record(folder, model, overwrite=True, **options)
        run = recording and stack.enter_context(recording)
        for batch in batches:
            with torch.autocast("cpu", enabled=setting == "autocast"):
                loss = model(**batch).loss
            loss.backward()
            gradients = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
            outcomes = outcomes or {"loss": loss.detach(), **gradients}
            optimizer.step()
            optimizer.zero_grad()
            if run:
                run.step()
    return outcomes


def times_the_noise(golden: Outcomes, healthy: Outcomes, faulty: Outcomes) -> float:
    """How far a fault moves any outcome, in units of the healthy run's distance from the golden."""

    def distance(one: Outcomes, other: Outcomes, name: str) -> float:
        difference = one[name].double() - other.get(name, torch.zeros(())).double()
        return difference.norm().nan_to_num(torch.inf).item()

    sizes = {name: golden[name].norm().item() for name in golden if golden[name].any()}
    noise = {name: distance(golden, healthy, name) for name in sizes}
    # One outcome may round well by luck.
    least = statistics.median(noise[name] / size for name, size in sizes.items())
    return max(
        distance(healthy, faulty, name) / max(noise[name], least * size)
        for name, size in sizes.items()
    )
