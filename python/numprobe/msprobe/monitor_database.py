"""``csv2db`` of msprobe 8.x: a table for each type of sheet and range of steps."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from numprobe.msprobe.configuration import warn_of_processes
from numprobe.msprobe.database import figure_table, new_database
from numprobe.msprobe.monitor_sheets import STATISTICS, Sheets
from numprobe.options import StrPath

__all__ = ["CSV2DBConfig", "csv2db"]


@dataclasses.dataclass
class CSV2DBConfig:
    """As the arguments of ``csv2tensorboard_by_step``. A table holds ``step_partition`` steps."""

    monitor_path: StrPath
    time_start: str | None = None
    time_end: str | None = None
    process_num: int = 1
    data_type_list: Sequence[str] | None = None
    output_dirpath: StrPath | None = None
    step_partition: int = 500


def csv2db(config: CSV2DBConfig) -> None:
    """Write a monitor's sheets into ``monitor_metrics.db``.

    Raises:
        ValueError: There is no such sheet, or one cannot be read.
    """
    size = config.step_partition
    if not isinstance(size, int) or size < 1:
        raise ValueError(f"step_partition takes a whole number from 1, not {size!r}.")
    warn_of_processes("process_num", config.process_num)
    sheets = Sheets(config.monitor_path, config.time_start, config.time_end, config.data_type_list)
    folder = sheets.output_folder(config.output_dirpath, "csv2db")
    found: dict[str, set[str]] = defaultdict(set)
    ranks, steps = {0}, set()
    for row in sheets.rows():
        found[row.kind].update(row.figures)
        ranks.add(row.rank)
        steps.add(row.step)
    columns = {kind: [one for one in STATISTICS if one in names] for kind, names in found.items()}
    first, last = min(steps, default=0), max(steps, default=0)

    with new_database(folder / "monitor_metrics.db") as database:

        def table_of(kind: str, step: int) -> str:
            start = step - step % size
            metric = database.number_in("monitoring_metrics", kind)
            return f"metric_{metric}_step_{start}_{start + size - 1}"

        database.run("create table global_stats (stat_name text primary key, stat_value integer)")
        totals = {"max_rank": max(ranks), "min_step": first, "max_step": last}
        for total in (*totals.items(), ("step_partition_size", size)):
            database.insert("global_stats", total)
        database.run("create table metric_stats (metric_id integer, stat_name text)")
        for kind, names in columns.items():
            for step in range(first - first % size, last + 1, size):
                database.run(
                    figure_table(table_of(kind, step), ("rank", "step", "target_id"), names)
                )
            for name in names:
                metric = database.number_in("monitoring_metrics", kind)
                database.insert("metric_stats", (metric, name))
        for row in sheets.rows():
            target = database.number_in(
                "monitoring_targets", row.name, row.stage, row.micro_step or 0
            )
            figures = map(row.figures.get, columns[row.kind])
            database.insert(table_of(row.kind, row.step), (row.rank, row.step, target, *figures))
