"""``SingleSave``: named tensors by step and rank, without a debugger."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from numprobe import _native
from numprobe.frameworks import FRAMEWORKS, monitoring_of
from numprobe.msprobe.configuration import warn
from numprobe.options import StrPath


class _Folder:
    def __init__(self, path: Path, framework: str) -> None:
        self.path = path
        self.step = 0
        self.counts: Counter[str] = Counter()
        self._framework = monitoring_of(framework)
        self._bridge = self._framework.Bridge()
        path.mkdir(parents=True, exist_ok=True)

    def save(self, tag: str, value: object, micro_step: int | None) -> None:
        rank = self._framework.rank_and_world_size()[0]
        name = tag.replace("/", "_")
        folder = self.path / "data" / name / f"step{self.step}" / f"rank{rank}"
        folder = folder if micro_step is None else folder / f"micro_step{micro_step}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            text = json.dumps({"data": self._write(folder, name, value)}, indent=4)
            (folder / f"{name}.json").write_text(text, encoding="utf-8")
        except Exception as error:  # The run must go on.
            warn(f"{tag!r} is not saved: {error}")

    def _write(self, folder: Path, name: str, value: object) -> object:
        """Returns the statistics, nested as ``value`` is."""
        if isinstance(value, Mapping):
            return {str(k): self._write(folder, f"{name}.{k}", one) for k, one in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._write(folder, f"{name}.{i}", one) for i, one in enumerate(value)]
        if not isinstance(value, self._bridge.tensor_type):
            warn(f"{name!r} is not saved: {type(value).__name__} is no tensor.")
            return None
        host = self._bridge.to_host(value)
        description = self._bridge.describe(host)
        _native.write_npy(folder / f"{name.replace('/', '_')}.npy", description)
        figures = _native.describe_for_pack(description)
        del figures["digest"]
        return figures | {"shape": list(description.shape)}


class SingleSave:
    """Saves tensors under ``dump_path/data/TAG/stepS/rankR``.

    As in msprobe there is one for a process: later constructions do nothing, and the methods can
    be called on the class.
    """

    _folder: ClassVar[_Folder | None] = None

    def __init__(self, dump_path: StrPath, fmk: str = "pytorch") -> None:
        if fmk not in FRAMEWORKS:
            raise ValueError(f"fmk takes 'pytorch' or 'mindspore', not {fmk!r}.")
        SingleSave._folder = SingleSave._folder or _Folder(Path(dump_path).absolute(), fmk)

    @classmethod
    def save(cls, data: Mapping[str, Any]) -> None:
        """Save each value under its tag. Within a step, a tag's saves are its micro-steps."""
        folder = cls._open()
        for tag, value in _tagged(data):
            folder.save(tag, value, folder.counts[tag])
            folder.counts[tag] += 1

    @classmethod
    def save_ex(cls, data: Mapping[str, Any], micro_batch: int | None = None) -> None:
        """Save under a micro-step of your choice, or under none."""
        for tag, value in _tagged(data):
            cls._open().save(tag, value, micro_batch)

    @classmethod
    def save_config(cls, data: object) -> None:
        """Write ``configurations.json``. What JSON cannot hold is written as text."""
        text = json.dumps(data, indent=4, default=str)
        (cls._open().path / "configurations.json").write_text(text, encoding="utf-8")

    @classmethod
    def step(cls) -> None:
        folder = cls._open()
        folder.step += 1
        folder.counts.clear()

    @staticmethod
    def _open() -> _Folder:
        if SingleSave._folder is None:
            raise RuntimeError("Make a SingleSave first.")
        return SingleSave._folder


def _tagged(data: object) -> list[tuple[str, object]]:
    if isinstance(data, Mapping):
        return [(str(tag), value) for tag, value in data.items()]
    warn(f"SingleSave takes a dict of tags, not {type(data).__name__}. Nothing is saved.")
    return []
