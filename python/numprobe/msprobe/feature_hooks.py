"""For a monitor's key recording_l2_features: the hooks that l2_targets names."""

from __future__ import annotations

import collections
from typing import Any

from numprobe import _native
from numprobe.gradients import leaves
from numprobe.monitoring.watch import Watch
from numprobe.msprobe import feature_formulas as formulas
from numprobe.msprobe.configuration import warn

_OF_WEIGHTS = {
    "linear_hook": formulas.of_linear,
    "moe_router_weight_hook": formulas.of_router_weight,
}


class FeatureHooks:
    def __init__(
        self,
        config: _native.TrainerConfig,
        files: _native.TrainerFiles,
        watch: Watch,
        framework: Any,
    ) -> None:
        """``framework`` is its module ``monitoring``."""
        self._files = files
        self._watch = watch
        self._constant = framework.as_constant
        self._is_batch_first = config.has("batch_first")
        self._calls: collections.Counter[int] = collections.Counter()  # In this step.
        self._expects_calls = watch.capture.is_active
        self._warnings: set[str] = set()
        self._chosen: dict[int, tuple[str, list[str]]] = {}  # By the id of a module.
        modules = []
        for path, module in watch.modules():
            has_matrix = _matrix_of(module) is not None
            if hooks := [
                one for one in files.hooks_of(path) if has_matrix or one not in _OF_WEIGHTS
            ]:
                self._chosen[id(module)] = path, hooks
                modules.append(module)
        used = {hook for _, hooks in self._chosen.values() for hook in hooks}
        for hook in config.feature_targets.keys() - used:
            warn(f"l2_targets names no module that {hook} can take. Names are like '0:layers.0'.")
        self.close = framework.after_calls(modules, self._after_call)

    def end_step(self) -> None:
        if self._expects_calls and self._chosen and not self._calls:
            self._warn_once("l2_targets sees only modules in training mode, and none in a graph.")
        self._calls.clear()
        self._expects_calls = self._watch.capture.is_active

    def _after_call(self, module: Any, inputs: Any, output: Any) -> None:
        if not (self._watch.capture.is_active and module.training and id(module) in self._chosen):
            return
        (path, hooks), earlier = self._chosen[id(module)], self._calls[id(module)]
        self._calls[id(module)] += 1
        for hook in (hook for hook in hooks if not (earlier and hook in _OF_WEIGHTS)):
            with self._watch.guard:
                if figures := self._measure(hook, module, inputs, output):
                    micro_step = None if hook in _OF_WEIGHTS else earlier
                    self._files.add_features(hook, path, micro_step, [*figures.items()])
                else:
                    self._warn_once(f"{hook} passes over {path}: its tensors have other axes.")

    def _measure(self, hook: str, module: Any, inputs: Any, output: Any) -> formulas.Figures:
        if hook in _OF_WEIGHTS:
            return _OF_WEIGHTS[hook](self._constant(_matrix_of(module)))
        if hook == "attention_hook":
            if [getattr(one, "ndim", 0) for one in inputs[:2]] != [4, 4]:
                return {}
            heads = (one[0, :, 0] if self._is_batch_first else one[:, 0, 0] for one in inputs[:2])
            return formulas.of_attention(*map(self._constant, heads))
        logits: Any = next((one for _, one in leaves(output) if hasattr(one, "ndim")), None)
        is_fit = logits is not None and logits.ndim >= 2
        return formulas.of_router_logits(self._constant(logits)) if is_fit else {}

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)


def _matrix_of(module: Any) -> Any:
    """None for an embedding."""
    if any(hasattr(module, name) for name in ("num_embeddings", "vocab_start_index")):
        return None
    weights = (getattr(module, name, None) for name in ("weight", "wg"))
    return next((weight for weight in weights if getattr(weight, "ndim", 0) == 2), None)
