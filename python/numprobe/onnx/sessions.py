"""Runs a model so that the result of every node comes back.

ONNX Runtime does not fuse across a value that is asked for. So it optimises the model first, and
then runs what it has made with all values asked for.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime  # type: ignore[import-untyped]

from numprobe.onnx.model import Model

_LEVEL = onnxruntime.GraphOptimizationLevel
LEVELS = {
    "disable": _LEVEL.ORT_DISABLE_ALL,
    "basic": _LEVEL.ORT_ENABLE_BASIC,
    "extended": _LEVEL.ORT_ENABLE_EXTENDED,
    "all": _LEVEL.ORT_ENABLE_ALL,
}
_SETTING = "graph_optimization_level"
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_OPTIMISED_DATA = "session.optimized_model_external_initializers_file_name"


class Sessions:
    def __init__(
        self, model: Model, scratch: Path, level: str | None, options: Any, **providers: Any
    ) -> None:
        """With neither ``level`` nor ``options``, nodes are seen as they are written."""
        if level is not None and level.lower() not in LEVELS:
            raise ValueError(f"optimization takes one of {list(LEVELS)}, not {level!r}.")
        self._providers = providers
        self._options = options
        usual = LEVELS[level.lower()] if level else getattr(options, _SETTING, LEVELS["all"])
        seen = LEVELS["disable"] if level is None and options is None else usual
        self.level = next((name for name, own in LEVELS.items() if own == usual), usual.name)
        #: The graph whose nodes are seen.
        self.seen, self._plain, file = model, None, scratch / "optimised.onnx"
        if seen != LEVELS["disable"]:
            # Above this level tensors are laid out for the kernels, and lose their names.
            saved = LEVELS["basic" if seen == LEVELS["basic"] else "extended"]
            optimised = self._optimise(model, saved, file)
            if optimised is not None and saved == seen:
                self._plain, seen = optimised, LEVELS["disable"]
            del optimised
        if self._plain is None and usual != LEVELS["disable"]:
            self._plain = self._open(model, b"", usual)
        self._showing = self._open(self.seen, _all_outputs(self.seen.graph), seen)
        self._names = [one.name for one in self._showing.get_outputs()]

    @property
    def providers(self) -> list[str]:
        return list(self._showing.get_providers())

    def all_values(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self._names, self._showing.run(self._names, inputs)))

    def plain_results(self, inputs: Mapping[str, Any]) -> list[Any] | None:
        """Of an optimised session that shows nothing else. It serves once, and is then freed."""
        plain, self._plain = self._plain, None
        return None if plain is None else list(plain.run(None, inputs))

    def _optimise(self, model: Model, level: Any, file: Path) -> Any:
        """None for a provider that compiles nodes, since such a graph cannot be saved."""
        try:
            session = self._open(model, b"", level, str(file))
        except onnxruntime.capi.onnxruntime_pybind11_state.Fail as error:
            if "compiled nodes" not in str(error):
                raise
            return None
        self.seen = Model(file)
        return session

    def _open(self, model: Model, more: bytes, level: Any, saved_as: str = "") -> Any:
        options = self._options or onnxruntime.SessionOptions()
        if model.has_external_data:
            options.add_session_config_entry(_DATA_FOLDER, str(model.folder))
        if model.has_external_data and saved_as:
            options.add_session_config_entry(_OPTIMISED_DATA, "weights")
        # Its warnings would be about the outputs that were added.
        settings = {_SETTING: level, "optimized_model_filepath": saved_as, "log_severity_level": 3}
        # Options cannot be copied, so the user's are changed and put back.
        before = {name: getattr(options, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(options, name, value)
            return onnxruntime.InferenceSession(model.bytes + more, options, **self._providers)
        finally:
            for name, value in before.items():
                setattr(options, name, value)


def _all_outputs(graph: onnx.GraphProto) -> bytes:
    """A message that follows another is merged into it, which spares parsing the weights again."""
    results = {"", *(one.name for one in graph.output)}
    names = (name for node in graph.node for name in node.output if name not in results)
    outputs = [onnx.ValueInfoProto(name=name) for name in names]
    return bytes(onnx.ModelProto(graph=onnx.GraphProto(output=outputs)).SerializeToString())
