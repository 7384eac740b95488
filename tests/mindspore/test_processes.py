"""Several ranks, and a model that is written for PyTorch and runs on MindTorch."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numprobe
from command import calls_of, numprobe_command
from processes import HERE, python


def test_collectives_on_two_ranks(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    programs = Path(sys.executable).parent
    launcher = [programs / "msrun", "--worker_num=2", "--local_worker_num=2", "--join=True"]
    address = ["--master_addr=127.0.0.1", f"--master_port={port}", f"--log_dir={tmp_path}/log"]
    done = subprocess.run(
        [*launcher, *address, HERE / "ranks_job.py", tmp_path],
        env={"PATH": f"{programs}:/usr/bin:/bin", "MS_WORKER_IP": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout[-3000:]
    names = {call["name"] for call in calls_of(tmp_path / "golden", "--rank", 1, kind="collective")}
    assert names == {"ms.AllReduce", "ms.DistCommAllReduce", "ms.DistCommAllGather"}
    assert numprobe.compare(tmp_path / "golden").verdict == "identical"
    numprobe.assert_equivalent(tmp_path / "golden", tmp_path / "rounded")
    (culprit,) = numprobe.compare(tmp_path / "golden", tmp_path / "faulty").culprits
    assert (culprit.rank, culprit.module, culprit.op) == (1, "norm", "ms.LayerNorm")


def test_mindtorch_is_recognised_and_recorded(runs):
    def run(path, epsilon):
        return numprobe_command("run", "-o", path, "--", *python("imitation.py", epsilon))

    for done in ThreadPoolExecutor().map(run, runs, (1e-6, 1e-2)):
        assert done.returncode == 0, done.stderr
    result = numprobe.compare(*runs)
    assert (result.culprit.module, result.culprit.cause) == ("1", "argument")
    assert "torch.rsqrt" in result.culprit.code
    assert result.coverage["steps"] == 2
    assert len(calls_of(runs[0], kind="update")) == 4
