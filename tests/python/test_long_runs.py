"""The flight recorder, and what weeks on a cluster do to a recording."""

import json
import subprocess
import sys

import pytest
import torch

import numprobe
from command import calls_of, numprobe_command, shown
from toys import alter_output, train, transformer


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_the_last_steps_are_kept_whole_and_compare_with_a_full_run(runs):
    train(runs[0], transformer(layers=1), count=6)
    train(runs[1], transformer(layers=1), count=6, keep_steps=2)
    assert shown(runs[1])["steps"] == [4, 5]
    assert numprobe.compare(*runs, steps="4-5").verdict == "identical"
    model = transformer(layers=1)
    alter_output(model.blocks[0].up, torch.log)
    train(runs[1], model, count=3, keep_steps=1, overwrite=True)
    culprit = numprobe.find_nan(runs[1]).culprit
    assert (culprit.step, culprit.op) == (2, "aten.log")


def test_a_disk_budget_holds_at_every_step(tmp_path):
    with numprobe.record(tmp_path, tensors=True, keep_bytes="4 MB") as run:
        for _ in range(30):
            torch.randn(100_000)
            assert size_of(tmp_path) <= 4e6
            run.step()
        torch.randn(2_000_000)
        assert size_of(tmp_path) <= 4e6
    assert shown(tmp_path)["steps"][-1] == 30
    assert shown(tmp_path)["notes"], "the tensor that had no room"
    with pytest.raises(ValueError, match="2MB or more"):
        numprobe.record(tmp_path, keep_bytes="lots")


def test_a_step_past_the_budget_is_never_called_clean(tmp_path):
    with numprobe.record(tmp_path, keep_bytes="2MB") as run:
        x = torch.ones(2)
        for _ in range(6000):
            x = x + 1
        run.step()
    assert numprobe.find_nan(tmp_path).verdict == "inconclusive"


def test_a_nan_from_a_deleted_step_is_said_to_be_older(tmp_path):
    model = transformer(layers=1)
    alter_output(model.blocks[0].up, torch.log)
    train(tmp_path, model, count=3, optimizer=torch.optim.SGD(model.parameters()), keep_steps=1)
    assert "made before step 2" in " ".join(str(numprobe.find_nan(tmp_path)).split())


KILLS = """
import json, mmap, os, random, signal, sys, time, torch, numprobe
torch.set_num_threads(1)
with numprobe.record(f"{sys.argv[1]}/warm"):
    torch.ones(1)
moments, finished = random.Random(0), []
for trial in range(200):
    count = memoryview(mmap.mmap(-1, 8)).cast("q")
    if (child := os.fork()) == 0:
        options = {"tensors": True, "keep_steps": trial % 2 * 3}
        with numprobe.record(f"{sys.argv[1]}/{trial}", **options) as run:
            while True:
                torch.full((40,), float(count[0]))
                count[0] += 1
                if count[0] % 20 == 0:
                    run.step()
    while count[0] == 0:
        time.sleep(0.001)
    time.sleep(moments.random() * 0.005)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    finished.append(count[0])
print(json.dumps(finished))
"""


def test_no_finished_call_is_lost_in_200_kills(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", KILLS, tmp_path], timeout=240)
    for trial, finished in enumerate(json.loads(output)):
        step = (finished - 1) // 20
        calls = calls_of(tmp_path / str(trial), "--step", step)[: finished - 20 * step]
        assert [call["outputs"][0]["max"] for call in calls] == list(range(20 * step, finished))


def test_a_second_job_in_the_folder_trains_on_unrecorded(tmp_path):
    job = """import sys, torch, numprobe
with numprobe.record(sys.argv[1], overwrite=True):
    print(torch.full((2,), 7.0).sum().item())"""
    with numprobe.record(tmp_path / "run"):
        torch.ones(3)
        command = [sys.executable, "-c", job, tmp_path / "run"]
        other = subprocess.run(command, capture_output=True, text=True)
        torch.zeros(3)
    assert (other.returncode, other.stdout.split()[0]) == (0, "14.0"), other.stderr
    assert "another job" in other.stderr
    assert [call["name"] for call in calls_of(tmp_path / "run")] == ["aten.ones", "aten.zeros"]


def test_ranks_of_two_jobs_are_not_taken_for_one_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("SLURM_JOB_ID", f"job {rank}")
        with numprobe.record(tmp_path):
            torch.ones(3)
    done = numprobe_command("nan", tmp_path)
    assert (done.returncode, "job" in done.stderr) == (2, True)
