"""For a monitor's keys print_struct and stack_info: what each module's first call shows."""

from __future__ import annotations

import csv
import functools
import json
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any


class ModelOutline:
    def __init__(self, modules: Iterable[tuple[str, Any]]) -> None:
        self._sides: dict[str, dict[str, object]] = {}
        self._stacks: dict[str, str] = {}
        self._hooks = [
            module.register_forward_hook(functools.partial(self._note, name))
            for name, module in modules
        ]

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def write_structure(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self._sides, indent=2, ensure_ascii=False), encoding="utf-8")

    def write_stacks(self, path: Path) -> None:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("module_name", "stack_info"), *self._stacks.items()])

    def _note(self, name: str, module: object, inputs: object, outputs: object) -> None:
        if name not in self._sides:
            self._sides[name] = {"input": _structure_of(inputs), "output": _structure_of(outputs)}
            self._stacks[name] = "\n".join(
                f"File {frame.filename}, line {frame.lineno}, in {frame.name}, {frame.line}"
                for frame in reversed(traceback.extract_stack()[:-1])
            )


def _structure_of(value: Any) -> dict[str, str]:
    def text_of(item: Any) -> str:
        is_tensor = hasattr(item, "shape") and hasattr(item, "dtype")
        return f"size={tuple(item.shape)}, dtype={item.dtype}" if is_tensor else str(type(item))

    if isinstance(value, (tuple, list)):
        items = {str(position): text_of(item) for position, item in enumerate(value)}
        return {"config": f"{type(value).__name__}[{len(value)}]", **items}
    text = text_of(value)
    return {"config": "tensor", "tensor": text} if text.startswith("size=") else {"config": text}
