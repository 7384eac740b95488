"""The fixture ``golden_trace``, which holds a test's run against one that is kept beside it."""

from __future__ import annotations

import contextlib
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from numprobe.analysis import compare
from numprobe.recording import Recording, record

_FLAG = "--update-golden"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("numprobe").addoption(
        _FLAG, action="store_true", help="Replace the golden traces of the tests that run."
    )


class GoldenTrace:
    def __init__(self, request: pytest.FixtureRequest, scratch: Path) -> None:
        test = request.node.nodeid.partition("::")[2]
        #: Where the test's golden trace is kept.
        self.path = request.path.parent / "golden" / request.path.stem / _folder_name(test)
        self._updates = bool(request.config.getoption(_FLAG))
        self._scratch = scratch
        self._count = 0

    @contextlib.contextmanager
    def __call__(
        self, model: object = None, *, tolerate: Mapping[str, float] | None = None, **options: Any
    ) -> Iterator[Recording]:
        """Record a block as ``numprobe.record`` does, and fail the test unless it matches."""
        __tracebackhide__ = True
        self._count += 1
        golden = (
            self.path.with_name(f"{self.path.name}@{self._count}") if self._count > 1 else self.path
        )
        if not (self._updates or golden.is_dir()):
            pytest.fail(f"{golden} does not exist yet. Make it: pytest {_FLAG}", pytrace=False)
        target = self._scratch / f"trace{self._count}"
        with record(target, model, **options) as run:
            yield run
        # Asking for all steps makes one that either run lacks a failure.
        result = compare(target if self._updates else golden, target, steps="0-", tolerate=tolerate)
        if result.verdict not in ("identical", "equivalent"):
            way_out = "" if self._updates else f"\nIf the change is intended: pytest {_FLAG}"
            pytest.fail(f"{result}{way_out}", pytrace=False)
        if self._updates:
            shutil.rmtree(golden, ignore_errors=True)
            shutil.copytree(target, golden)


@pytest.fixture
def golden_trace(request: pytest.FixtureRequest, tmp_path: Path) -> GoldenTrace:
    """``with golden_trace(model): ...`` fails unless the block computes what it did before."""
    return GoldenTrace(request, tmp_path)


def _folder_name(test: str) -> str:
    """Tests keep apart even where their names differ only in what a file's cannot hold."""
    name = re.sub(r"[^\w.-]+", "_", test.replace("::", ".")).rstrip("_")[:100]
    return name if name == test.replace("::", ".") else f"{name}-{zlib.crc32(test.encode()):08x}"
