"""Starts the workers on the jobs that are left."""

from __future__ import annotations

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.accuracy import msprobe_tool
from bench.accuracy.jobs import Job, jobs_of, missing_jobs
from bench.accuracy.plan import Trial

_CHECKOUT = Path(__file__).resolve().parents[2]


def record(trials: list[Trial], tool: str, python: str, root: Path) -> None:
    jobs = missing_jobs(trials, tool, root)
    for job in jobs:
        shutil.rmtree(job.run, ignore_errors=True)
        job.folder.mkdir(parents=True, exist_ok=True)
        for leftover in job.folder.glob(f"{tool}.*"):
            leftover.unlink()
        link = job.folder / "golden"
        if not job.is_golden and job.trial.case.kind.has_golden and not link.is_symlink():
            link.symlink_to(os.path.relpath(job.trial.golden_folder(root), job.folder))
    # Joint jobs first, while the workers are in step; then the long ones, to end together.
    jobs.sort(key=lambda job: (-job.trial.case.ranks, job.is_golden or not job.trial.case.is_slow))
    _run_workers("record", jobs, python)


def analyse_with_msprobe(trials: list[Trial], python: str, root: Path) -> None:
    sides = [jobs_of(trial, "msprobe", root) for trial in trials]
    targets = [jobs[-1] for jobs in sides if all(job.is_done for job in jobs)]
    _run_workers("analyse", [job for job in targets if not msprobe_tool.is_analysed(job)], python)


def _run_workers(action: str, jobs: list[Job], python: str) -> None:
    if not jobs:
        return
    print(f"{jobs[0].tool}: {len(jobs)} runs to {action}", file=sys.stderr)
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "TOKENIZERS_PARALLELISM": "false",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # Spares Inductor a trial build for each instruction set, which takes seconds.
        "TORCHINDUCTOR_VEC_ISA_OK": "1",
    }
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "jobs.pickle").write_bytes(pickle.dumps((action, jobs)))
        workers = [
            subprocess.Popen(
                [python, "-m", "bench.accuracy.worker", scratch, str(number)],
                cwd=_CHECKOUT,
                env=environment,
                stdout=subprocess.DEVNULL,
            )
            for number in range(2)
        ]
        try:
            for worker in workers:
                if worker.wait() != 0:
                    print(f"A worker ended with status {worker.returncode}.", file=sys.stderr)
        finally:
            for worker in workers:
                worker.kill()
