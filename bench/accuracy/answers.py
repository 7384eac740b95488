"""The right answer of a case, a tool's finding, and how the two are matched."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

_NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?")
_HEALTHY_VERDICTS = ("identical", "equivalent", "clean")


@dataclass(frozen=True)
class Answer:
    """Where a sequence holds alternatives, any one is right. An empty field is not checked."""

    #: "" is the root model and the training loop around it.
    modules: Sequence[str] = ()
    #: Stands in for the module when the fault lies in none: in the data or the optimizer.
    outside: str | None = None
    phase: str | None = None
    ops: Sequence[str] = ()
    rank: int | None = None
    parameters: Sequence[str] = ()
    #: The reason must give all of these.
    values: Sequence[float] = ()
    #: A regular expression that the printed result must match.
    says: str | None = None
    #: Of a random fault: the relative error that was left after rounding to the dtype.
    size: float | None = None


@dataclass(frozen=True)
class Finding:
    verdict: str
    #: None if nothing was blamed.
    module: str | None = None
    phase: str | None = None
    op: str | None = None
    rank: int | None = None
    parameter: str | None = None
    reason: str = ""
    text: str = ""

    @property
    def is_healthy(self) -> bool:
        return self.verdict in _HEALTHY_VERDICTS


def names_the_place(finding: Finding, answer: Answer) -> bool:
    if finding.module is None:
        return False
    is_outside = answer.outside is not None and finding.phase == answer.outside
    return is_outside or finding.module in answer.modules


def wrong_details(finding: Finding, answer: Answer) -> list[str]:
    numbers = [float(number) for number in _NUMBER.findall(finding.reason)]
    parameter = finding.parameter or ""
    checks = {
        "phase": answer.phase in (None, finding.phase),
        "operator": not answer.ops or _base_name(finding.op) in map(_base_name, answer.ops),
        "rank": answer.rank in (None, finding.rank),
        "parameter": not answer.parameters
        or any(f".{name}".endswith(f".{parameter}") for name in answer.parameters),
        "values": all(
            any(math.isclose(number, value, rel_tol=1e-3) for number in numbers)
            for value in answer.values
        ),
        "wording": answer.says is None or bool(re.search(answer.says, finding.text, re.I)),
    }
    return [name for name, is_right in checks.items() if not is_right]


def _base_name(op: str | None) -> str:
    return (op or "").removeprefix("aten.").partition(".")[0].strip("_")
