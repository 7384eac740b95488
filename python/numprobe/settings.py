"""Notes in a run what decides its numbers, apart from its code."""

from __future__ import annotations

import platform
import random
import sys
from collections.abc import Mapping

from numprobe import _native
from numprobe._native import Capture

_PACKAGES = (
    "torch torch_npu mindspore mindformers numpy transformers tokenizers datasets accelerate peft "
    "deepspeed megatron.core transformer_engine flash_attn triton xformers bitsandbytes vllm"
)


def note(capture: Capture, section: str, settings: Mapping[str, object]) -> None:
    """A setting keeps the value that it had first. Objects such as tensors are left out."""
    plain = (bool, int, float, str, tuple)
    texts = {key: _text(value) for key, value in settings.items() if isinstance(value, plain)}
    capture.add_settings(section, texts)


def note_process(capture: Capture) -> None:
    """What does not depend on the framework."""
    modules = {name: sys.modules[name] for name in _PACKAGES.split() if name in sys.modules}
    versions = {name: getattr(module, "__version__", None) for name, module in modules.items()}
    note(capture, "package", {"python": platform.python_version(), **versions})
    note(capture, "device", {"machine": platform.machine()})
    note(capture, "environment", _native.numerical_environment())
    note(capture, "argument", _native.options_in([_text(word) for word in sys.argv[1:]]))
    # Neither generator remembers its seed, but equal states mean equal draws.
    states = {"Python's state": hash(random.getstate()[1])}
    if "numpy.random" in sys.modules and (state := sys.modules["numpy.random"].get_state(False)):
        states["NumPy's state"] = hash(tuple(state["state"].get("key", ())))
    note(capture, "seed", {name: f"#{state % 2**32:08x}" for name, state in states.items()})


def _text(value: object) -> str:
    return str(value).encode(errors="backslashreplace").decode()
