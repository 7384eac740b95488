"""The results as Markdown and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

from bench.accuracy.cases import ARCHITECTURES, CASES, Case, Kind
from bench.accuracy.scoring import FAILED, GOALS, Outcome, is_success


def markdown(ours: list[Outcome], theirs: list[Outcome]) -> str:
    """``theirs`` holds msprobe's outcomes, and may be empty."""
    sections = {
        "By case": _by_case(ours, theirs),
        "Misses": _list(o for o in ours if _is_miss(o)),
        "Right, but not in every detail": _list(
            o for o in ours if o.is_right and o.wrong_details and not _is_random(o)
        ),
        "Random faults": _random_faults([o for o in ours if _is_random(o) and o.answer.size]),
        "Totals": _totals(ours, theirs),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)


def as_json(ours: list[Outcome], theirs: list[Outcome]) -> dict[str, Any]:
    return {
        "success": is_success(ours),
        "goals": {goal.title: goal.is_met(ours) for goal in GOALS},
        "numprobe": [_entry(outcome) for outcome in ours],
        "msprobe": [_entry(outcome) for outcome in theirs],
    }


def _entry(outcome: Outcome) -> dict[str, Any]:
    trial = outcome.trial
    return {
        "name": trial.name,
        "case": trial.case.name,
        "kind": trial.case.kind.value,
        "architecture": trial.architecture,
        "precision": trial.precision,
        "seed": trial.seed,
        "right": outcome.is_right,
        "wrong_details": outcome.wrong_details,
        "expected": asdict(outcome.answer),
        "found": asdict(outcome.finding),
    }


def _is_random(outcome: Outcome) -> bool:
    return outcome.trial.case.kind is Kind.RANDOM


def _is_miss(outcome: Outcome) -> bool:
    # A random fault may be too small to find, but is no excuse for blaming another module.
    return not outcome.is_right and not (_is_random(outcome) and outcome.finding.is_healthy)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = list(rows)
    lines = [header, ["---"] * len(header), *body] if body else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _share(results: Iterable[bool]) -> str:
    counted = list(results)
    return f"{sum(counted)}/{len(counted)}" if counted else "-"


def _score_header(theirs: list[Outcome]) -> list[str]:
    return ["Right", "In every detail", *(["Right on msprobe's trials", "msprobe"] * bool(theirs))]


def _scores(ours: list[Outcome], all_theirs: list[Outcome]) -> list[str]:
    cells = [_share(o.is_right for o in ours), _share(o.is_right_in_detail for o in ours)]
    if not all_theirs:
        return cells
    trials = {outcome.trial for outcome in ours}
    theirs = {o.trial: o for o in all_theirs if o.trial in trials}
    return [
        *cells,
        _share(o.is_right for o in ours if o.trial in theirs),
        _share(o.is_right for o in theirs.values()),
    ]


def _limits(case: Case) -> str:
    left_out = [name for name in ARCHITECTURES if name not in case.scope.architectures]
    limits = [f"not {', '.join(left_out)}: {case.scope.limit}"] if left_out else []
    return "; ".join(limits + ["one seed"] * case.is_slow)


def _by_case(ours: list[Outcome], theirs: list[Outcome]) -> str:
    def rows() -> Iterator[list[str]]:
        for case in CASES:
            for precision in case.precisions:
                chosen = [o for o in ours if (o.trial.case, o.trial.precision) == (case, precision)]
                if chosen and case.kind is not Kind.RANDOM:
                    scores = _scores(chosen, theirs)
                    yield [case.name, case.kind.value, precision, *scores, _limits(case)]

    return _table(["Case", "Kind", "Target", *_score_header(theirs), "Limits"], rows())


def _totals(ours: list[Outcome], theirs: list[Outcome]) -> str:
    rows = [
        [
            goal.title,
            *_scores(covered, theirs),
            f"{goal.percent}%: {'met' if goal.is_met(ours) else 'MISSED'}",
        ]
        for goal in GOALS
        if (covered := goal.covered(ours))
    ]
    table = _table(["", *_score_header(theirs), "Goal"], rows)
    if not theirs:
        return table
    seeds = len({outcome.trial.seed for outcome in theirs})
    failed = [o.trial.name for o in theirs if o.finding.verdict == FAILED]
    return (
        f"{table}\n\nmsprobe ran with {seeds} seed(s) and no random faults: task statistics, "
        "level mix, risk level ALL. Its culprit is the module of its first `error` row, or of the "
        "first call that `overflow_check` names. "
        f"Trials that it failed to run, counted as wrong: {', '.join(failed) or 'none'}."
    )


def _random_faults(outcomes: list[Outcome]) -> str:
    if not outcomes:
        return ""
    columns: dict[str, list[tuple[float, bool]]] = {}
    for outcome in outcomes:
        result = outcome.answer.size or 0.0, outcome.is_right
        columns.setdefault(outcome.trial.precision, []).append(result)
    decades = {_decade(size) for results in columns.values() for size, _ in results}
    rows = [
        [
            f"1e{decade} to 1e{decade + 1}",
            *(
                _share(is_right for size, is_right in results if _decade(size) == decade)
                for results in columns.values()
            ),
        ]
        for decade in sorted(decades)
    ]
    found = [[size for size, is_right in results if is_right] for results in columns.values()]
    rows.append(["Smallest found", *(f"{min(sizes):.1e}" if sizes else "-" for sizes in found)])
    return (
        f"{_table(['Relative error', *columns], rows)}\n\nFaults whose module was named, by the "
        "error left after rounding. Those that rounded to nothing are left out."
    )


def _decade(size: float) -> int:
    return math.floor(math.log10(size))


def _list(outcomes: Iterable[Outcome]) -> str:
    return "\n".join(f"- `{o.trial.name}`: {_expected(o)}; {_found(o)}" for o in outcomes)


def _expected(outcome: Outcome) -> str:
    answer = outcome.answer
    if outcome.is_right:
        return f"wrong {', '.join(outcome.wrong_details)}"
    places = [f"`{module or '(root)'}`" for module in answer.modules]
    text = f"expected {' or '.join(filter(None, [*places, answer.outside])) or 'nothing'}"
    if answer.size is None:
        return text
    return f"{text} ({answer.phase} {answer.ops[0]}, off by {answer.size:.1e})"


def _found(outcome: Outcome) -> str:
    found = outcome.finding
    if found.module is None:
        return f"got {found.verdict} {found.reason}".strip()
    return (
        f"blamed `{found.module or '(root)'}` ({found.phase} {found.op}, rank {found.rank}): "
        f"{' '.join(found.reason.split())}"
    )
