"""Records and judges with numprobe, which is imported late: msprobe's interpreter lacks it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path

from torch import nn

from bench.accuracy.answers import Finding
from bench.accuracy.jobs import Job, jobs_of
from bench.accuracy.workload import Run


def record(path: Path, model: nn.Module) -> AbstractContextManager[Run]:
    import numprobe

    return numprobe.record(path, model)


def finding(target: Job) -> Finding:
    import numprobe

    runs = [job.run for job in jobs_of(target.trial, target.tool, target.root)]
    result = numprobe.compare(*runs) if len(runs) == 2 else numprobe.find_nan(*runs)
    text = "\n".join([str(result), *result.notes])
    # A folder's name tells the fault, and must not pass for the tool's own words.
    for run in runs:
        text = text.replace(run.parent.name, "...")
    if (culprit := result.culprit) is None:
        return Finding(result.verdict, text=text)
    return Finding(
        result.verdict,
        module=culprit.module or "",
        phase=culprit.phase,
        op=culprit.op,
        rank=culprit.rank,
        parameter=culprit.parameter,
        reason=culprit.reason,
        text=text,
    )
