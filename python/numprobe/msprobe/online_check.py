"""``PtdbgDispatch``: a recording with all tensors, and ``numprobe.check`` on it."""

from __future__ import annotations

import csv
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numprobe.analysis import Check, check
from numprobe.msprobe.configuration import warn
from numprobe.options import StrPath
from numprobe.recording import record
from numprobe.torch.adapter import rank_and_world_size

__all__ = ["PtdbgDispatch"]


class PtdbgDispatch:
    """Holds each operator inside ``with`` against a more exact run on the CPU, when the block ends.

    Args:
        dump_mode: "all" and "list" keep the recording with its tensors. Any mode keeps a script
            with the inputs of each operator that fails.
        api_list: With "list": only these operators, such as ``"addmm"``.
        dump_path: Gets a folder ``msprobe_[TAG_]rankR_TIME``.
        debug: Print the report also if all passes.
        process_num: The number of processes that check.
    """

    def __init__(
        self,
        dump_mode: str = "OFF",
        api_list: Sequence[str] | None = None,
        debug: bool = False,
        dump_path: StrPath | None = None,
        tag: str | None = None,
        process_num: int = 0,
    ) -> None:
        if dump_mode not in ("all", "list", "auto", "OFF"):
            raise ValueError(f"dump_mode takes 'all', 'list', 'auto' or 'OFF', not {dump_mode!r}.")
        if dump_path is None:
            raise ValueError("dump_path takes the folder to write to, and is missing.")
        if api_list and dump_mode != "list":
            warn("api_list has no effect: it needs the dump_mode 'list'.")
        names = api_list if api_list and dump_mode == "list" else ()
        self._include = [pattern for n in names for pattern in (f"aten.{n}", f"aten.{n}.*")] or None
        self._keeps_recording = dump_mode in ("all", "list")
        self._is_verbose = debug
        self._workers = process_num or None
        self._root = Path(dump_path).absolute()
        self._prefix = f"msprobe_{tag}" if tag else "msprobe"
        #: What ``numprobe.check`` found, once the block has ended.
        self.result: Check | None = None

    def __enter__(self) -> PtdbgDispatch:
        self._name = f"rank{rank_and_world_size()[0]}_{time.strftime('%Y%m%d%H%M%S')}"
        while (self._root / f"{self._prefix}_{self._name}").exists():
            self._name += "_"
        self._folder = self._root / f"{self._prefix}_{self._name}"
        self._recording = record(self._folder / "run", tensors=True, framework="pytorch")
        self._recording.__enter__()
        return self

    def __exit__(self, *details: Any) -> None:
        self._recording.__exit__(*details)
        if details[0] is not None:
            return
        run = self._folder / "run"
        try:
            self.result = check(
                run, include=self._include, workers=self._workers, output=self._folder
            )
            self._write(self.result)
        except (OSError, ValueError) as error:  # The run must go on.
            warn(f"{run} is not checked: {error}")
            return
        print(self.result if self._is_verbose or self.result.culprits else self.result.summary)
        if not self._keeps_recording:
            shutil.rmtree(run, ignore_errors=True)

    def _write(self, result: Check) -> None:
        path = self._folder / f"compare_result_{self._name}.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            sheet = csv.writer(file)
            sheet.writerow(["NPU Name", "Accuracy Reached or Not", "Err_message", "Script"])
            sheet.writerows([one.op, "No", one.reason, one.script] for one in result.culprits)
