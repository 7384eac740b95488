"""config.json as it is now, and what it asks of the recorder. The engine reads and checks it."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from numprobe._native import DumpConfig
from numprobe.options import StrPath, encode

_POLL_SECONDS = 0.5
_ALL = 2**31 - 1


def warn(message: str) -> None:
    print(f"numprobe: warning: {message}", file=sys.stderr)


def warn_of_processes(name: str, count: int) -> None:
    if count != 1:
        warn(f"{name} has no effect: one process reads all.")


class Configuration:
    """With the key ``dump_enable`` the file is read again when it changes."""

    def __init__(self, file: StrPath | None, overrides: Mapping[str, object]) -> None:
        self._file = None if file is None else Path(file).absolute()
        self._overrides = encode({key: value for key, value in overrides.items() if value})
        self._stamp = self._file_stamp()
        self._polled = time.monotonic()
        self.current = self._read()
        self._reloads = self.current.dump_enable is not None
        self.is_sound = True

    def refresh(self) -> bool:
        """Returns whether the configuration has changed."""
        if not self._reloads or time.monotonic() < self._polled + _POLL_SECONDS:
            return False
        self._polled = time.monotonic()
        stamp, self._stamp = self._stamp, self._file_stamp()
        if stamp == self._stamp:
            return False
        try:
            self.current, self.is_sound = self._read(), True
        except ValueError as error:
            warn(f"{error} Nothing is dumped until that is mended.")
            self.is_sound = False
        return True

    def _read(self) -> DumpConfig:
        config = DumpConfig.read(self._file, self._overrides)
        for message in config.warnings:
            warn(f"{self._file}: {message}")
        return config

    def _file_stamp(self) -> tuple[int, int] | None:
        if self._file is None:
            return None
        try:
            status = self._file.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size


def trace_options(config: DumpConfig, stems: Iterable[tuple[str, str]] | None) -> dict[str, object]:
    """``stems`` pairs how each entry's name may begin with a pattern for its calls, if known."""
    stems = None if stems is None else list(stems)
    tensors: object = config.wants_files("")
    if stems is not None and config.names_files:
        tensors = sorted({pattern for stem, pattern in stems if config.wants_files(stem)}) or False
    if config.has_crops:  # They are cut from the kept tensors.
        listed = stems is not None and config.list
        tensors = sorted({p for stem, p in stems or () if config.lists(stem)}) if listed else True
    if config.task in ("acc_check", "run_ut"):
        raise ValueError(f"The task {config.task} is for `numprobe msprobe {config.task} -config`.")
    perturbs = config.task == "free_benchmark"
    is_overflow_check = config.task == "overflow_check"
    return {
        "level": "structure" if config.task == "structure" else "operator",
        "ranks": config.ranks or None,
        "tensors": tensors,
        "keep_nonfinite": is_overflow_check * (config.most_hits if config.most_hits > 0 else _ALL),
        "checksum": {"md5": "crc32", "xor": "xor"}.get(config.summary_mode),
        "perturb": config.perturbation if perturbs else None,
        "fix": config.fixes,
        "quiet": True,
        "overwrite": True,
    }


def kernel_options(config: DumpConfig) -> dict[str, object]:
    triggers = {"overflow_check": "overflow", "exception_dump": "exception"}
    kernel: dict[str, object] = {"trigger": triggers.get(config.task, "always")}
    if config.task == "statistics":
        statistics = config.kernel_statistics or (config.summary_mode == "md5" and ["md5"])
        kernel |= {"data": "statistics", "statistics": statistics or None}
        if config.on_device:
            precision = "low" if config.low_precision else "high"
            kernel |= {"statistics_on": "device", "precision": precision}
    else:
        kernel["data"] = "tensors"
    sides = {"input": config.inputs, "output": config.outputs}
    return {
        "level": "kernel",
        "steps": config.steps or None,
        "ranks": config.ranks or None,
        "include": config.list or None,
        "directions": [side for side, is_wanted in sides.items() if is_wanted],
        "kernel": kernel | {"asynchronous": config.async_dump},
        "overwrite": True,
    }
