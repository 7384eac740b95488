"""Joins the parts of the PyTorch adapter."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import torch

from numprobe._native import Capture
from numprobe.adapter import Guard, rank_from_environment
from numprobe.following import Following, open_golden
from numprobe.gradients import GradientTaps
from numprobe.models import Models, ModuleObserver, checked_roots
from numprobe.options import summaries_of
from numprobe.patch import turn
from numprobe.perturbation import Perturber
from numprobe.torch.anatomy import TorchAnatomy
from numprobe.torch.backward import BackwardPasses, edge_of
from numprobe.torch.compiled.regions import CompiledRegions
from numprobe.torch.dispatch import OperatorMode
from numprobe.torch.following import TorchWriter
from numprobe.torch.megatron import MegatronAnatomy
from numprobe.torch.modules import ModuleCalls
from numprobe.torch.observer.native import native_observer
from numprobe.torch.operators import OperatorSource
from numprobe.torch.optimizers import OptimizerSteps
from numprobe.torch.perturbation import TorchTensors
from numprobe.torch.precision import precisions
from numprobe.torch.raw_kernels import RawKernels
from numprobe.torch.settings import note_settings
from numprobe.torch.tensors import TorchBridge

_NARROW = ("tf32", "hf32", "bf16", "narrow")


class TorchAdapter:
    tensor_type: type = torch.Tensor

    def __init__(
        self, path: Path, options: str, model: object, anatomy: TorchAnatomy | None = None
    ) -> None:
        anatomy = anatomy or MegatronAnatomy()
        roots = checked_roots(model, anatomy)
        bridge = TorchBridge(summaries_of(options))
        process = rank_and_world_size()
        follower = open_golden(path, options, process, roots.values(), anatomy)
        self.capture = capture = Capture(path, options, *process, bridge)
        models = Models(capture, anatomy, roots)
        self._taps = GradientTaps(capture, edge_of)
        backward = BackwardPasses(capture, models, self._taps)
        self.perturber = Perturber(capture, options, TorchTensors())
        following = Following(follower, capture, TorchWriter(), self._taps) if follower else None
        self._source = backward.source = self._choose_source(models, backward, following)
        self._modules = ModuleCalls(capture, models, self._source, backward, self._taps)
        models.follower = self._modules.recorder.following = following
        self._optimizers = OptimizerSteps(capture, models)
        self.models = models
        self._engine = backward.patch
        self._regions = CompiledRegions(capture, path, options, models, self._modules, backward)
        self._raw = RawKernels(capture, backward.enter_node)
        self._facts: dict[str, str] = {}
        self._add_facts()
        with Guard(capture):
            note_settings(capture)

    def report_to(
        self, on_model: Callable[[object], None] | None, on_step: Callable[[], None] | None
    ) -> None:
        self._modules.on_outermost = on_model
        self._optimizers.on_step = on_step

    def observe_modules(self, observer: ModuleObserver) -> None:
        self._modules.recorder.observer = observer

    def finish_step(self) -> None:
        self._taps.clear()
        if self.capture.is_active:
            self._add_facts()  # The step may have been the first to use a device.
            with Guard(self.capture):
                if not self.capture.wants_operators:
                    self.models.record_final_state()
                self._raw.finish_step(self.models)
                if self.models.has_open_gradients:
                    self.models.record_gradients(final=True)

    def follow_capture(self) -> None:
        active = self.capture.is_active
        turn([self._modules.patch], active or self._modules.on_outermost is not None)
        turn([self._optimizers], active or self._optimizers.on_step is not None)
        turn([self._engine], active)
        self._regions.follow_capture()
        if self._source is not None:
            turn(self._raw.patches, active)
            self._source.join(active)
            if not self.capture.is_open:
                self._source.close()
        if active:
            self._add_facts()

    def save(self, name: str, value: object) -> None:
        if self.capture.is_active:
            with Guard(self.capture):
                self._taps.save(name, value)

    def _choose_source(
        self, models: Models, backward: BackwardPasses, following: Following | None
    ) -> OperatorSource | None:
        if not (self.capture.wants_operators and self.capture.is_open):
            return None
        changes_results = following is not None or self.perturber.is_on
        observer = None if changes_results else native_observer(self.capture, models)
        self.capture.add_fact("operators from", "observer" if observer else "dispatch mode")
        if observer is not None:
            return observer
        mode = OperatorMode(self.capture, backward.enter_node, self.perturber)
        mode.following = following
        return mode

    def _add_facts(self) -> None:
        with Guard(self.capture):
            for key, value in {"framework": f"PyTorch {torch.__version__}", **precisions()}.items():
                # A trace has one of each, so it keeps a precision that any step had.
                if self._facts.get(key) not in (value, *_NARROW):
                    self._facts[key] = value
                    self.capture.add_fact(key, value)


def rank_and_world_size() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return rank_from_environment("RANK", "WORLD_SIZE")
