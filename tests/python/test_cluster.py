"""Analyses by several processes, each with its own folder of traces."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import torch

import numprobe
from command import torchrun
from toys import alter_output, train, transformer

RANKS = 4


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORLD_SIZE", str(RANKS))
        for rank in range(RANKS):
            patch.setenv("RANK", str(rank))
            for name in ("golden", "target", "broken"):
                model = transformer(seed=rank, layers=2)
                if (name, rank) == ("target", 3):
                    model.blocks[1].act.approximate = "tanh"
                if (name, rank) == ("broken", 2):
                    alter_output(model.blocks[0].up, torch.log)
                train(folder / name, model, count=2)
    return folder


def start_workers(whole, folder, shares, *arguments):
    """As torchrun starts them. Each sees the golden ranks and the other ranks in its share."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    workers = []
    for number, (golden, others) in enumerate(shares):
        node = folder / f"node{number}"
        for name, ranks in (("golden", golden), ("target", others), ("broken", others)):
            (node / name).mkdir(parents=True)
            for rank in ranks:
                shutil.copy(whole / name / f"rank{rank}.trace", node / name)
        workers.append(
            subprocess.Popen(
                [sys.executable, "-m", "numprobe", *arguments, "--json", "result.json"],
                cwd=node,
                env=os.environ | address | {"RANK": str(number), "WORLD_SIZE": str(len(shares))},
                stderr=subprocess.PIPE,
                text=True,
            )
        )
    return workers


def result_of(workers, folder):
    errors = [worker.communicate(timeout=120)[1] for worker in workers]
    assert [worker.returncode for worker in workers[1:]] == [0] * (len(workers) - 1), errors
    return workers[0].returncode, json.loads((folder / "node0/result.json").read_text())


def test_workers_merge_to_the_answer_of_one_process(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(whole)
    shares = [([0, 1], [0]), ([2, 3], [1, 2, 3])]  # No one sees both sides of rank 1.
    workers = start_workers(whole, tmp_path, shares, "compare", "golden", "target")
    alone = numprobe.compare("golden", "target")
    assert (alone.culprit.rank, alone.culprit.module) == (3, "blocks.1.act")
    assert result_of(workers, tmp_path) == (1, alone.to_dict())


def test_what_is_not_chosen_is_not_read(whole, tmp_path, monkeypatch):
    shutil.copytree(whole, tmp_path / "whole")
    monkeypatch.chdir(tmp_path / "whole")
    for rank, left in ((0, 0.3), (3, 0.95)):  # In step 0, and in step 1.
        trace = tmp_path / f"whole/target/rank{rank}.trace"
        os.truncate(trace, int(left * trace.stat().st_size))

    def cut_off(result):
        return [note.split()[0] for note in result.notes if "cut off" in note]

    assert cut_off(numprobe.find_nan("target")) == ["target/rank0.trace", "target/rank3.trace"]
    assert cut_off(numprobe.find_nan("target", steps=0)) == ["target/rank0.trace"]
    assert cut_off(numprobe.compare("golden", "target", ranks="2-3")) == ["target/rank3.trace"]
    alone = numprobe.compare("golden", "target", ranks="2-3", steps=0)
    assert (alone.notes, alone.culprit.rank, alone.culprit.module) == ([], 3, "blocks.1.act")
    analysis = ["compare", "golden", "target", "--ranks", "2-3", "--steps", "0"]
    workers = start_workers(tmp_path / "whole", tmp_path, [([0, 1, 2],) * 2, ([3],) * 2], *analysis)
    assert result_of(workers, tmp_path) == (1, alone.to_dict())


def test_a_nan_on_another_node_is_found(whole, tmp_path, monkeypatch):
    monkeypatch.chdir(whole)
    workers = start_workers(whole, tmp_path, [([], []), ([], range(RANKS))], "nan", "broken")
    alone = numprobe.find_nan("broken")
    assert (alone.culprit.rank, alone.culprit.op) == (2, "aten.log")
    assert result_of(workers, tmp_path) == (1, alone.to_dict())


def test_a_lost_worker_is_named(whole, tmp_path):
    shares = [([0, 1], [0, 1]), ([2, 3], [2, 3])]
    first, lost = start_workers(whole, tmp_path, shares, "nan", "golden", "--patience", "2")
    lost.send_signal(signal.SIGKILL)
    lost.communicate()
    assert "Worker 1 is lost" in first.communicate(timeout=60)[1]
    assert first.returncode == 2


def test_under_torchrun_a_missing_rank_is_named(whole, tmp_path):
    shutil.copytree(whole / "golden", tmp_path / "part", ignore=shutil.ignore_patterns("rank2*"))
    analysis = ["-m", "numprobe", "compare", whole / "golden", tmp_path / "part"]
    done = subprocess.run(torchrun(*analysis), capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert ("INCOMPARABLE" in done.stdout, "ank 2" in done.stdout) == (True, True)
