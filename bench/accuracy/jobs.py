"""One recording to make, and the files that say how it ended."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.accuracy.answers import Answer
from bench.accuracy.plan import Trial


@dataclass(frozen=True)
class Job:
    trial: Trial
    is_golden: bool
    tool: str
    root: Path

    @property
    def folder(self) -> Path:
        return (self.trial.golden_folder if self.is_golden else self.trial.folder)(self.root)

    @property
    def run(self) -> Path:
        return self.folder / self.tool

    @property
    def is_done(self) -> bool:
        return all(self._marker(rank, "done").exists() for rank in range(self.trial.case.ranks))

    def failure(self) -> str:
        errors = sorted(self.run.parent.glob(f"{self.tool}.*.error"))
        return errors[0].read_text() if errors else f"{self.run} was not recorded."

    def finish(self, rank: int, answer: Answer) -> None:
        if rank == 0 and not self.is_golden:
            (self.folder / "expected.json").write_text(json.dumps(asdict(answer), indent=1))
        self._marker(rank, "done").touch()

    def fail(self, rank: int, error: str) -> None:
        self._marker(rank, "error").write_text(error)

    def answer(self) -> Answer:
        return Answer(**json.loads((self.folder / "expected.json").read_text()))

    def _marker(self, rank: int, state: str) -> Path:
        return self.folder / f"{self.tool}.rank{rank}.{state}"


def jobs_of(trial: Trial, tool: str, root: Path) -> list[Job]:
    """The golden, if there is one, then the target."""
    sides = (True, False) if trial.case.kind.has_golden else (False,)
    return [Job(trial, is_golden, tool, root) for is_golden in sides]


def missing_jobs(trials: Iterable[Trial], tool: str, root: Path) -> list[Job]:
    jobs = {job.run: job for trial in trials for job in jobs_of(trial, tool, root)}
    return [job for job in jobs.values() if not job.is_done]
