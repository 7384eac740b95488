"""One of the two processes that record. They share out the jobs, and are the two gloo ranks.

Run as ``python -m bench.accuracy.worker SCRATCH RANK``, with the jobs pickled in ``SCRATCH``.
"""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import partial
from pathlib import Path

from torch import distributed

from bench.accuracy import msprobe_tool, numprobe_tool
from bench.accuracy.jobs import Job
from bench.accuracy.workshop import Workshop


@contextmanager
def _process_group(store: Path, rank: int) -> Iterator[None]:
    # A group for each job keeps a failure on one rank from spoiling the jobs after it.
    distributed.init_process_group(
        "gloo", store.as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    try:
        yield
        distributed.barrier()
    finally:
        distributed.destroy_process_group()


def _record(workshop: Workshop, job: Job, rank: int, store: Path) -> None:
    tool = numprobe_tool if job.tool == "numprobe" else msprobe_tool
    try:
        with _process_group(store, rank) if job.trial.case.ranks > 1 else nullcontext():
            answer = workshop.perform(job, rank, partial(tool.record, job.run))
    except Exception:
        job.fail(rank, traceback.format_exc())
    else:
        job.finish(rank, answer)


def _in_child(work: Callable[[], None]) -> None:
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.waitpid(child, 0)


def _claim(path: Path) -> bool:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def main(scratch: Path, worker: int) -> None:
    action, jobs = pickle.loads((scratch / "jobs.pickle").read_bytes())
    workshop = Workshop()
    if jobs[0].tool == "msprobe":
        msprobe_tool.preload(action)
        if action == "record":
            for architecture in {job.trial.architecture for job in jobs}:
                workshop.build(architecture, 0, 0)
    for number, job in enumerate(jobs):
        is_joint = action == "record" and job.trial.case.ranks > 1
        if not is_joint and not _claim(scratch / f"claim{number}"):
            continue
        if action == "record":
            rank = worker if is_joint else 0
            work = partial(_record, workshop, job, rank, scratch / f"store{number}")
        else:
            work = partial(msprobe_tool.analyse, job)
        # msprobe can be set up only once in a process.
        if job.tool == "msprobe":
            _in_child(work)
        else:
            work()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
