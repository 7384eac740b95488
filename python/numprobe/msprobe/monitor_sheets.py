"""Reads the sheets that a ``TrainerMon`` wrote, and turns them into TensorBoard's events."""

from __future__ import annotations

import csv
import datetime
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from numprobe import _native
from numprobe.msprobe.configuration import warn_of_processes
from numprobe.options import StrPath

KINDS = (
    *("actv", "actv_grad", "exp_avg", "exp_avg_sq", "grad_unreduced", "grad_reduced"),
    *("param_origin", "param_updated", "other"),
)
STATISTICS = ("norm", "min", "max", "zeros", "nans", "mean")

_SHANGHAI = datetime.timezone(datetime.timedelta(hours=8))
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = rf"({'|'.join(_MONTHS)})(\d\d_\d\d-\d\d-\d\d)"


class Row(NamedTuple):
    kind: str
    rank: int
    step: int
    micro_step: int | None
    stage: int
    name: str
    figures: dict[str, float]


def time_tag() -> str:
    """As msprobe's folders have it, whatever the locale."""
    now = datetime.datetime.now(_SHANGHAI)
    return f"{_MONTHS[now.month - 1]}{now:%d_%H-%M-%S}"


def _order_of(tag: str) -> tuple[int, str]:
    if not (match := re.fullmatch(_TIME, tag)):
        raise ValueError(f"A time is written like 'Dec03_21-34-40', not {tag!r}.")
    return _MONTHS.index(match[1]), match[2]


def rank_folders(root: Path, first: str | None, last: str | None) -> list[tuple[int, Path]]:
    """Those that were begun between two times, both included; the oldest first."""
    start, end = _order_of(first or "Jan00_00-00-00"), _order_of(last or "Dec99_00-00-00")
    found = []
    for folder in root.glob("*-rank*"):
        match = re.match(r"(.*?)-rank(\d+)-", folder.name)
        if match and re.fullmatch(_TIME, match[1]) and start <= _order_of(match[1]) <= end:
            found.append((_order_of(match[1]), int(match[2]), folder))
    return [(rank, folder) for _, rank, folder in sorted(found)]


class Sheets:
    """Where a step is in several folders of a rank, the rows of the newest come last."""

    def __init__(
        self,
        root: StrPath,
        first: str | None = None,
        last: str | None = None,
        kinds: Sequence[str] | None = None,
    ) -> None:
        self.root = Path(root).expanduser()
        if unknown := [kind for kind in kinds or () if kind not in KINDS]:
            raise ValueError(f"data_type_list takes {', '.join(KINDS)}, not {unknown[0]!r}.")
        pattern = re.compile(rf"({'|'.join(kinds or KINDS)})_(\d+)-\d+\.csv")
        self.files = [
            (match[1], rank, file)
            for rank, folder in rank_folders(self.root, first, last)
            for file in sorted(folder.glob("*.csv"), key=lambda file: (len(file.name), file.name))
            if (match := pattern.fullmatch(file.name))
        ]

    def output_folder(self, given: StrPath | None, label: str) -> Path:
        if not self.files:
            raise ValueError(f"{self.root} has no sheets of a monitor for those times and types.")
        folder = self.root / f"{time_tag()}-{label}" if given is None else Path(given).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def rows(self) -> Iterator[Row]:
        for kind, rank, file in self.files:
            yield from _rows_in(kind, rank, file)


def _rows_in(kind: str, rank: int, path: Path) -> Iterator[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        try:
            for row in reader:
                figures = {key: float(row[key] or "nan") for key in STATISTICS if key in row}
                micro_step = int(row["micro_step"]) if "micro_step" in row else None
                stage, name = int(row["vpp_stage"]), row["name"]
                yield Row(kind, rank, int(row["step"]), micro_step, stage, name, figures)
        except (KeyError, TypeError, ValueError, csv.Error) as error:
            raise ValueError(f"{path}: line {reader.line_num} is no monitor's: {error}") from None


def csv2tensorboard_by_step(
    monitor_path: StrPath,
    time_start: str | None = None,
    time_end: str | None = None,
    process_num: int = 1,
    data_type_list: Sequence[str] | None = None,
    output_dirpath: StrPath | None = None,
) -> None:
    """Write a monitor's sheets as events, in ``rankR/TYPE`` below ``output_dirpath``.

    Args:
        time_start, time_end: Only the folders begun between these, such as "Dec03_21-34-40".
        data_type_list: Only the sheets that begin so, such as "grad_reduced".

    Raises:
        ValueError: There is no such sheet, or one cannot be read.
    """
    warn_of_processes("process_num", process_num)
    sheets = Sheets(monitor_path, time_start, time_end, data_type_list)
    folder = sheets.output_folder(output_dirpath, "csv2tensorboard_by_step")
    for kind, rank in sorted({file[:2] for file in sheets.files}):
        steps: dict[int, dict[str, float]] = defaultdict(dict)
        for file in sheets.files:
            for row in _rows_in(*file) if file[:2] == (kind, rank) else ():
                micro = "" if row.micro_step is None else f":micro{row.micro_step}"
                for op, value in row.figures.items():
                    steps[row.step][f"vp{row.stage}:{row.name}{micro}/{op}"] = value
        tags = {step: list(values.items()) for step, values in steps.items()}
        _native.write_scalar_events(folder, rank, kind, tags)
    print(f"Wrote {folder}")
