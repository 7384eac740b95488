"""Holds each finding against its right answer, and the totals against the goals."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from bench.accuracy import msprobe_tool, numprobe_tool
from bench.accuracy.answers import Answer, Finding, names_the_place, wrong_details
from bench.accuracy.cases import Kind
from bench.accuracy.jobs import jobs_of
from bench.accuracy.plan import Trial

FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    answer: Answer
    finding: Finding

    @property
    def is_right(self) -> bool:
        if self.trial.case.kind.is_control:
            return self.finding.is_healthy or self.is_drowned
        return names_the_place(self.finding, self.answer)

    @property
    def is_drowned(self) -> bool:
        """In 16 bits, outcomes may be too far apart for a pass, with nothing to blame."""
        return self.finding.verdict == "incomparable" and self.trial.precision != "fp32"

    @property
    def wrong_details(self) -> list[str]:
        if self.is_drowned:
            return ["verdict"]
        return wrong_details(self.finding, self.answer)

    @property
    def is_right_in_detail(self) -> bool:
        return self.is_right and not self.wrong_details


@dataclass(frozen=True)
class Goal:
    title: str
    kinds: tuple[Kind, ...]
    percent: int
    precision: str | None = None

    def covered(self, outcomes: list[Outcome]) -> list[Outcome]:
        return [
            outcome
            for outcome in outcomes
            if outcome.trial.case.kind in self.kinds
            and self.precision in (None, outcome.trial.precision)
        ]

    def is_met(self, outcomes: list[Outcome]) -> bool:
        covered = self.covered(outcomes)
        return 100 * sum(outcome.is_right for outcome in covered) >= self.percent * len(covered)


GOALS = (
    Goal("Faults, fp32 target", (Kind.FAULT,), 100, "fp32"),
    Goal("Faults, bf16 target", (Kind.FAULT,), 90, "bf16"),
    Goal("NaN births", (Kind.NAN,), 100),
    Goal("Controls without a false alarm", (Kind.CONTROL, Kind.NAN_CONTROL), 100),
)


def judge(trial: Trial, tool: str, root: Path) -> Outcome:
    jobs = jobs_of(trial, tool, root)
    for job in jobs:
        if not job.is_done:
            return _failure(trial, Answer(), job.failure())
    target = jobs[-1]
    try:
        finding = (numprobe_tool if tool == "numprobe" else msprobe_tool).finding(target)
    except Exception as error:
        return _failure(trial, target.answer(), repr(error))
    return Outcome(trial, target.answer(), finding)


def _failure(trial: Trial, answer: Answer, text: str) -> Outcome:
    return Outcome(trial, answer, Finding(FAILED, reason=text.strip().splitlines()[-1], text=text))


def is_success(outcomes: list[Outcome]) -> bool:
    has_failure = any(outcome.finding.verdict == FAILED for outcome in outcomes)
    return not has_failure and all(goal.is_met(outcomes) for goal in GOALS)
