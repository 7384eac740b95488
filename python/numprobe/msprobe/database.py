"""What msprobe's SQLite files share: numbered targets and metrics."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

_TABLES = """
create table monitoring_targets (target_id integer primary key, target_name text not null,
    vpp_stage integer not null, micro_step integer not null default 0,
    unique (target_name, vpp_stage, micro_step));
create table monitoring_metrics (metric_id integer primary key, metric_name text unique not null);
"""


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.run = connection.execute
        self._numbers: dict[str, dict[tuple[object, ...], int]] = {}
        connection.executescript(_TABLES)

    def insert(self, table: str, row: Sequence[object]) -> None:
        self.run(f"insert or replace into {table} values ({', '.join('?' * len(row))})", row)

    def number_in(self, table: str, *row: object) -> int:
        """For a table whose first column numbers its rows. The row is added if it is new."""
        known = self._numbers.setdefault(table, {})
        if row not in known:
            known[row] = len(known) + 1
            self.insert(table, (known[row], *row))
        return known[row]


def figure_table(name: str, keys: Sequence[str], figures: Sequence[str]) -> str:
    columns = [*(f"{key} integer not null" for key in keys), *(f"{one} real" for one in figures)]
    return (
        f"create table if not exists {name} "
        f"({', '.join(columns)}, primary key ({', '.join(keys)})) without rowid"
    )


@contextlib.contextmanager
def new_database(path: Path) -> Iterator[Database]:
    """It replaces an earlier file once it is whole."""
    draft = path.with_name(f"{path.name}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.unlink(missing_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(draft)) as connection, connection:
            yield Database(connection)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    print(f"Wrote {path}")
