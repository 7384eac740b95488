"""A short training run that cases edit before it starts. It knows no recording tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn

Batch = dict[str, Any]


class Run(Protocol):
    def step(self) -> None: ...


Recorder = Callable[[nn.Module], AbstractContextManager[Run]]


@dataclass(frozen=True)
class Sites:
    """Module paths where faults go. Most lie in the one layer that the seed chose."""

    stem: str
    blocks: tuple[str, ...]
    head: str
    norm: str
    #: Scaling the parameters of these modules scales the input of ``norm``.
    norm_feeders: tuple[str, ...]
    activation: str
    #: Has as many inputs as outputs, and in a transformer reads the attention heads.
    square: str
    #: A linear map whose input is normalised.
    projection: str
    attention: str = ""
    #: The attention module of every layer.
    attentions: tuple[str, ...] = ()
    mlp: str = ""


def _model_loss(model: nn.Module, batch: Batch) -> Iterable[Tensor]:
    return [model(**batch)["loss"]]


@dataclass
class Workload:
    model: nn.Module
    sites: Sites
    #: One for each step. They differ between ranks.
    batches: list[Batch]
    seed: int
    rank: int = 0
    steps: int = 2
    #: Gives the loss of each micro-batch in turn.
    losses: Callable[[nn.Module, Batch], Iterable[Tensor]] = _model_loss
    optimizer: type[torch.optim.Optimizer] = torch.optim.AdamW
    settings: dict[str, Any] = field(default_factory=lambda: {"lr": 1e-3, "foreach": False})
    #: Keep float32 weights and reach a lower precision by autocast.
    master_weights: bool = False
    autocast: torch.dtype | None = None
    loss_scale: float | None = None
    scaler: torch.amp.GradScaler | None = None
    wrap: Callable[[nn.Module], nn.Module] = lambda model: model
    after_backward: Callable[[], None] = lambda: None
    #: Entered before the recorder and left after it.
    contexts: list[AbstractContextManager[Any]] = field(default_factory=list)

    def module(self, path: str) -> Any:
        return self.model.get_submodule(path)

    def set_precision(self, dtype: torch.dtype) -> None:
        if dtype == torch.float32:
            return
        if self.master_weights:
            self.autocast = dtype
            return
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(dtype)
        for name, buffer in self.model.named_buffers():
            # Rounding the RoPE frequencies would be a fault of its own.
            if buffer.is_floating_point() and not name.endswith("inv_freq"):
                buffer.data = buffer.data.to(dtype)
        for batch in self.batches:
            if "pixels" in batch:
                batch["pixels"] = batch["pixels"].to(dtype)

    def train(self, recorder: Recorder) -> None:
        model = self.wrap(self.model)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimizer = self.optimizer(trained, **self.settings)
        torch.manual_seed(self.seed)
        with ExitStack() as stack:
            for context in self.contexts:
                stack.enter_context(context)
            run = stack.enter_context(recorder(model))
            for batch in self.batches[: self.steps]:
                self._accumulate(model, batch)
                self.after_backward()
                self._update(optimizer)
                run.step()

    def _accumulate(self, model: nn.Module, batch: Batch) -> None:
        with torch.autocast("cpu", self.autocast, enabled=self.autocast is not None):
            losses = self.losses(model, batch)
        for loss in losses:
            if self.scaler is not None:
                self.scaler.scale(loss).backward()
            elif self.loss_scale is not None:
                (loss * self.loss_scale).backward()
            else:
                loss.backward()

    def _update(self, optimizer: torch.optim.Optimizer) -> None:
        if self.scaler is not None:
            self.scaler.step(optimizer)
            self.scaler.update()
        else:
            optimizer.step()
        optimizer.zero_grad()
