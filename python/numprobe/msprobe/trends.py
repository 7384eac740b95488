"""``numprobe msprobe data2db``: the SQLite files that msprobe's trend viewer opens.

The program starts it as ``python -m numprobe.msprobe.trends DATA DB FORMAT MAPPING MICRO_STEP``.
"""

from __future__ import annotations

import itertools
import json
import math
import re
import sqlite3
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from numprobe.msprobe.database import figure_table, new_database
from numprobe.msprobe.monitor_sheets import KINDS, STATISTICS, Sheets

_DUMP_METRICS = ("forward", "backward", "recompute", "parameters_grad")
_DUMP_STATISTICS = ("norm", "max", "min", "mean")
_DTYPES = ("float16", "bfloat16", "float32", "float64")
_ENTRY = re.compile(
    r"(?P<module>.*)\.(?P<direction>forward|backward|parameters_grad)(?:\.(?P<call>\d+))?"
)
#: The viewer's scale ends here, and an infinity lies one beyond.
_LARGEST = 1e9

Tags = Callable[[str], Iterable[tuple[str, str]]]


class Point(NamedTuple):
    metric: str
    rank: int
    step: int
    #: The name, the stage, and the micro-step or the number of the call.
    target: tuple[str, int, int]
    figures: Mapping[str, Any]


def _on_scale(value: object) -> float | None:
    if not isinstance(value, (int, float)) or math.isnan(value):
        return None
    return math.copysign(_LARGEST + 1 if math.isinf(value) else min(abs(value), _LARGEST), value)


def _write(
    path: Path, points: Iterable[Point], statistics: Mapping[str, Sequence[str]], tags_of: Tags
) -> None:
    """``statistics`` are those of each metric."""
    columns = list(dict.fromkeys(itertools.chain(*statistics.values())))
    with new_database(path) as database:
        database.run(
            figure_table("trend_data", ("rank", "step", "target_id", "metric_id"), columns)
        )
        database.run(
            "create table monitoring_tags (tag_id integer primary key, tag_name text not null, "
            "category text not null, metric_id integer not null)"
        )
        database.run(figure_table("tag_target_mapping", ("tag_id", "target_id"), ()))
        metrics = {name: database.number_in("monitoring_metrics", name) for name in statistics}
        tagged = set()
        for point in points:
            target = database.number_in("monitoring_targets", *point.target)
            metric = metrics[point.metric]
            figures = (_on_scale(point.figures.get(column)) for column in columns)
            database.insert("trend_data", (point.rank, point.step, target, metric, *figures))
            for tag in () if (target, metric) in tagged else tags_of(point.target[0]):
                number = database.number_in("monitoring_tags", *tag, metric)
                database.insert("tag_target_mapping", (number, target))
            tagged.add((target, metric))
        totals = [f"{name} integer" for name in ("max_rank", "min_step", "max_step")]
        totals += [f"{name} text" for name in statistics]
        database.run(f"create table global_stats ({', '.join(totals)})")
        ranges = database.run("select max(rank), min(step), max(step) from trend_data").fetchone()
        database.insert("global_stats", (*ranges, *map(",".join, statistics.values())))


def _monitor_tags(name: str) -> Iterator[tuple[str, str]]:
    parts = name.split(".")
    for before, part in zip(["0", *parts], parts):
        if not part.isdigit():
            yield part, "module"
        elif not before.isdigit():
            yield f"{before}.{part}", "layer"


def _dump_tags(name: str) -> Iterator[tuple[str, str]]:
    *path, side, position = name.split(".")
    yield f"{side}.{position}", "index"
    if side == "parameters":
        yield side, "default"
    if path[:1] not in (["Module"], ["Cell"]):
        yield ".".join(path), "function"
        return
    yield path[0], "default"
    # "blocks.0.mlp.Linear" is the layer "blocks.0" and the module "mlp.Linear".
    pieces = re.split(r"(?:^|\.)([^.]*[^.\d][^.]*\.\d+|\d+)(?=\.|$)", ".".join(path[1:]))
    yield from ((piece, "layer") for piece in pieces[1::2] if not piece.isdigit())
    yield from ((piece.strip("."), "module") for piece in pieces[::2] if piece)


def _write_monitor(
    path: Path, sheets: Sheets, rename: Callable[[str], str], by_micro_step: bool
) -> None:
    counts: Counter[int] = Counter()
    found: dict[str, set[str]] = defaultdict(set)
    for row in sheets.rows():
        counts[row.step] = max(counts[row.step], (row.micro_step or 0) + 1)
        found[row.kind].update(row.figures)
    steps = sorted(counts)
    starts = dict(zip(steps, itertools.accumulate(map(counts.__getitem__, steps), initial=0)))

    def points() -> Iterator[Point]:
        for row in sheets.rows():
            micro_step = row.micro_step or 0
            step, call = (
                (starts[row.step] + micro_step, 0) if by_micro_step else (row.step, micro_step)
            )
            yield Point(row.kind, row.rank, step, (rename(row.name), row.stage, call), row.figures)

    statistics = {k: [one for one in STATISTICS if one in found[k]] for k in KINDS if k in found}
    _write(path, points(), statistics, _monitor_tags)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is no JSON, or is cut off: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object.")
    return content


def _dump_files(root: Path) -> dict[int, list[tuple[int, Path]]]:
    """By step. Processes without a rank follow those that have one."""
    found = []
    for file in root.glob("step*/*/dump.json"):
        place = file.parent.relative_to(root).as_posix()
        if match := re.fullmatch(r"step(\d+)/(rank|proc)(\d*)", place):
            found.append((int(match[1]), match[2] == "proc", int(match[3] or 0), file))
    steps: dict[int, list[tuple[int, Path]]] = defaultdict(list)
    for step, lacks_rank, number, file in sorted(found):
        following = steps[step][-1][0] + 1 if steps[step] else 0
        steps[step].append((following if lacks_rank else number, file))
    return steps


def _micro_steps(parents: Mapping[str, Any]) -> dict[str, int]:
    """Under Megatron as it marked them. Otherwise the number of the outermost module's call."""

    def of(name: str) -> int:
        for _ in parents:  # The bound ends a circle of parents.
            parent = parents.get(name.replace(".backward", ".forward"), parents.get(name))
            if isinstance(parent, list):
                return int(parent[1])
            if not isinstance(parent, str):
                break
            name = parent
        match = _ENTRY.fullmatch(name)
        return int(match["call"] or 0) if match else 0

    return {name: of(name) for name in parents}


def _tensors_in(entry: Mapping[str, Any], direction: str) -> Iterator[tuple[str, Any]]:
    if direction == "parameters_grad":
        yield from ((name, one[0]) for name, one in entry.items() if isinstance(one, list) and one)
        return
    for key in ("input_args", "input", "output"):
        side = key.removesuffix("_args")
        yield from ((f"{side}.{i}", one) for i, one in enumerate(entry.get(key) or ()))
    yield from ((f"parameters.{name}", one) for name, one in entry.get("parameters", {}).items())


def _dump_points(
    file: Path, rank: int, start: int, rename: Callable[[str], str], by_micro_step: bool
) -> Iterator[Point]:
    construct = file.with_name("construct.json")
    has_parents = by_micro_step and construct.exists()
    micro_steps = _micro_steps(_read_object(construct)) if has_parents else {}
    calls = []
    for name, entry in _read_object(file).get("data", {}).items():
        if not (match := _ENTRY.fullmatch(name)) or not isinstance(entry, dict):
            continue
        stem, number = match["module"], match["call"]
        if number is None and (api := re.fullmatch(r"(.*)\.(\d+)", stem)):
            stem, number = api.groups()
        micro_step = micro_steps.get(name.replace(".parameters_grad", ".forward"), 0)
        calls.append((rename(stem), match["direction"], micro_step, int(number or 0), entry))
    firsts: dict[tuple[str, int], int] = {}  # Each micro-step counts its calls from 0.
    for stem, _, micro_step, number, _ in calls if micro_steps else ():
        firsts[stem, micro_step] = min(firsts.get((stem, micro_step), number), number)
    for stem, direction, micro_step, number, entry in calls:
        metric = "recompute" if entry.get("is_recompute") is True else direction
        call = number - firsts.get((stem, micro_step), 0)
        for label, record in _tensors_in(entry, direction):
            dtype = record.get("dtype") if isinstance(record, dict) else None
            if isinstance(dtype, str) and dtype.lower().removeprefix("torch.") in _DTYPES:
                figures = {key: record.get(key.capitalize()) for key in _DUMP_STATISTICS}
                yield Point(metric, rank, start + micro_step, (f"{stem}.{label}", 0, call), figures)


def _write_dump(
    path: Path,
    steps: Mapping[int, Sequence[tuple[int, Path]]],
    rename: Callable[[str], str],
    by_micro_step: bool,
) -> None:
    def points() -> Iterator[Point]:
        following = 0
        for step, files in steps.items():
            start = following if by_micro_step else step
            following = start + 1
            for rank, file in files:
                for point in _dump_points(file, rank, start, rename, by_micro_step):
                    following = max(following, point.step + 1)
                    yield point

    _write(path, points(), dict.fromkeys(_DUMP_METRICS, _DUMP_STATISTICS), _dump_tags)


def write_trends(data: Path, output: Path, kind: str, mapping: str, by_micro_step: bool) -> None:
    renames = _read_object(Path(mapping)) if mapping else {}

    def rename(name: str) -> str:
        for old, new in renames.items():
            name = name.replace(old, str(new))
        return name

    steps, sheets = _dump_files(data), Sheets(data)
    has_dump, has_sheets = steps and kind != "monitor", sheets.files and kind != "dump"
    if not has_dump and not has_sheets:
        wanted = {"dump": "stepN/rankR/dump.json", "monitor": "TIME-rankR-ID/*.csv"}
        raise ValueError(f"{data} holds no {wanted.get(kind) or ' and no '.join(wanted.values())}.")
    if has_dump:
        _write_dump(output / "dump_data.trend.db", steps, rename, by_micro_step)
    if has_sheets:
        _write_monitor(output / "monitor_data.trend.db", sheets, rename, by_micro_step)


def main(data: str, output: str, kind: str, mapping: str, by_micro_step: str) -> None:
    try:
        write_trends(Path(data), Path(output), kind, mapping, by_micro_step == "true")
    except (OSError, ValueError, sqlite3.Error) as error:
        sys.exit(f"numprobe: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
