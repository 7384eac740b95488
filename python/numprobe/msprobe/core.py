"""In place of ``msprobe.core``."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from numprobe import _native
from numprobe.msprobe.comparisons import SingleComparator, compare_packs
from numprobe.msprobe.configuration import warn
from numprobe.msprobe.single_save import SingleSave
from numprobe.options import StrPath
from numprobe.packing import RandomCalls, pack_configuration

__all__ = ["ConfigChecker", "GradComparator", "SingleComparator", "SingleSave"]

#: msprobe has modules below this one. `aliases` finds them.
__path__: list[str] = []


class GradComparator:
    """Compares the directions that the task grad_probe kept. The plots need Matplotlib."""

    @classmethod
    def compare_distributed(cls, path1: StrPath, path2: StrPath, output_dir: StrPath) -> None:
        ranks = [{one.name for one in Path(path).glob("rank*/")} for path in (path1, path2)]
        shared = sorted(name for name in ranks[0] & ranks[1] if name[4:].isdecimal())
        if not shared:
            raise ValueError(f"{path1} and {path2} have no rank's folder in common.")
        for rank in shared:
            cls.compare(Path(path1, rank), Path(path2, rank), Path(output_dir, rank))

    @classmethod
    def compare(cls, path1: StrPath, path2: StrPath, output_dir: StrPath) -> None:
        steps, rows = _native.compare_directions(path1, path2, output_dir)
        if importlib.util.find_spec("matplotlib") is None:
            warn(f"{output_dir} gets similarities.csv and no plots: those need Matplotlib.")
            return
        folder = Path(output_dir, "similarities_picture")
        folder.mkdir(exist_ok=True)
        for name, shares in rows:
            figure = importlib.import_module("matplotlib.figure").Figure()
            axes = figure.subplots()
            axes.plot(steps, shares, marker=".")
            axes.set(xlabel="step", ylabel="share of equal signs")
            axes.set_title(name, parse_math=False)
            figure.savefig(folder / f"{name}_similarities.png")


class ConfigChecker:
    """Packs a job's configuration, with the model's first weights and inputs."""

    _random_calls: ClassVar[RandomCalls | None] = None
    compare = staticmethod(compare_packs)

    def __init__(
        self,
        model: object = None,
        shell_path: StrPath | Iterable[StrPath] | None = None,
        output_zip_path: StrPath = "./config_check_pack.zip",
        fmk: str = "pytorch",
    ) -> None:
        draws, ConfigChecker._random_calls = ConfigChecker._random_calls, None
        pack_configuration(output_zip_path, model, files=shell_path or (), random_calls=draws)

    @staticmethod
    def apply_patches(fmk: str = "pytorch") -> None:
        """Count random calls from now on."""
        if fmk not in ("pytorch", "mindspore"):
            raise ValueError(f"fmk takes 'pytorch' or 'mindspore', not {fmk!r}.")
        importlib.import_module(fmk.removeprefix("py"))
        ConfigChecker._random_calls = ConfigChecker._random_calls or RandomCalls()
