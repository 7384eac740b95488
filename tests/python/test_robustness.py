"""Kills, full disks, forks and folders that are taken."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import numprobe
from command import calls_of, numprobe_command, shown
from toys import batch, loss_of, train, transformer

KILLED = """
import os, signal, sys
from toys import train, transformer
model = transformer()
calls = []
def count(*_):
    calls.append(1)
    if len(calls) == 2:
        os.kill(os.getpid(), signal.SIGKILL)
model.blocks[1].down.register_forward_pre_hook(count)
train(sys.argv[1], model, count=3)
"""


def test_after_sigkill_every_finished_call_is_there(runs):
    golden, target = runs
    done = subprocess.run([sys.executable, "-c", KILLED, target], cwd=Path(__file__).parent)
    assert done.returncode == -signal.SIGKILL
    calls = calls_of(target, "--step", 1)
    assert (calls[-1]["module"], calls[-1]["flags"]) == ("blocks.1.down", ["unfinished"])
    assert [call["module"] for call in calls if call["name"] == "aten.gelu"][-1] == "blocks.1.act"

    train(golden, transformer(), count=3)
    result = numprobe.compare(golden, target)
    assert result.verdict == "incomparable"
    assert "was killed" in result.notes[0] or "was killed" in result.notes[1]
    assert numprobe.compare(golden, target, steps=0).verdict == "identical"


@pytest.mark.parametrize(("room", "tensors"), [(1000, False), (300_000, False), (300_000, True)])
def test_a_full_disk_ends_the_recording_with_one_warning(tmp_path, capfd, room, tensors):
    expected, model = transformer(), transformer()
    loss_of(expected, batch(5)).backward()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        train(tmp_path, model, count=6, tensors=tensors)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert torch.equal(model.head.weight.grad, expected.head.weight.grad)
    assert capfd.readouterr().err.count("numprobe: warning") == 1
    assert ("could not be written" if room > 1000 else "cut off") in shown(tmp_path)["notes"][0]
    assert room == 1000 or calls_of(tmp_path, name="aten.embedding")


def test_a_step_that_an_exception_cuts_short_is_not_blamed_for_what_it_lacks(runs):
    def fail(model, tokens):
        loss_of(model, tokens)
        raise MemoryError

    train(runs[0], transformer())
    with pytest.raises(MemoryError):
        train(runs[1], transformer(), loss=fail)
    result = numprobe.compare(*runs)
    assert (result.verdict, result.culprit) == ("incomparable", None)


def test_a_run_is_replaced_only_on_request(tmp_path):
    train(tmp_path, transformer(), count=2, tensors=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="already holds"):
        train(tmp_path, transformer())
    assert shown(tmp_path)["steps"] == [0, 1]
    train(tmp_path, transformer(), overwrite=True)
    assert shown(tmp_path)["steps"] == [0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "rank0.trace"]


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.nn.Tanh()(torch.full((3,), float(index)))


def test_forked_loader_workers_leave_the_trace_alone(tmp_path):
    loader = torch.utils.data.DataLoader(Noisy(), num_workers=2, multiprocessing_context="fork")
    with numprobe.record(tmp_path):
        for rows in loader:
            rows.neg()
    assert shown(tmp_path)["notes"] == []
    assert not calls_of(tmp_path, name="aten.tanh")
    maxima = [call["inputs"][0]["max"] for call in calls_of(tmp_path, name="aten.neg")]
    assert maxima == pytest.approx(torch.arange(4.0).tanh().tolist())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a numprobe run"),
        (b"PK\x03\x04 some archive", "is not a numprobe trace"),
        (b"NUMPROBE\x63\0\0\0", "Upgrade numprobe"),
    ],
)
def test_what_is_no_readable_run_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "rank0.trace").write_bytes(content)
    for command in (["show"], ["nan"], ["compare", tmp_path]):
        done = numprobe_command(*command, tmp_path)
        assert (done.returncode, message in done.stderr) == (2, True)
    with pytest.raises(ValueError, match=message):
        numprobe.compare(tmp_path, tmp_path)


@pytest.mark.parametrize("size", [0, 100])
def test_a_trace_that_is_cut_short_ends_the_recording_and_not_the_run(tmp_path, capfd, size):
    with numprobe.record(tmp_path) as run:
        for step in range(400):
            torch.ones(4).exp()
            run.step()
            if step == 100:
                os.truncate(tmp_path / "rank0.trace", size)
    assert capfd.readouterr().err.count("another program has cut short") == 1
    assert (tmp_path / "rank0.trace").stat().st_size == size


def test_another_bus_error_still_ends_the_process(tmp_path):
    script = """
import mmap, sys, numprobe, torch
with numprobe.record("run"), open("file", "w+b") as file:
    torch.ones(3).exp()
    file.truncate(4096)
    memory = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    memory[0] = 1
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, timeout=120)
    assert done.returncode == -signal.SIGBUS


def test_an_emptied_trace_is_survived_after_another_signal_handler_has_come_and_gone(tmp_path):
    script = """
import faulthandler, mmap, numprobe, os, torch
faulthandler.enable()
with numprobe.record("first"):
    torch.ones(3).exp()
faulthandler.disable()
with numprobe.record("second"):
    torch.ones(3).exp()
    os.truncate("second/rank0.trace", 0)
    print(torch.ones(3).sum().item(), flush=True)
faulthandler.enable()
with numprobe.record("third"), open("file", "w+b") as file:
    file.truncate(4096)
    memory = mmap.mmap(file.fileno(), 4096)
    file.truncate(0)
    memory[0] = 1
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, timeout=120, capture_output=True)
    assert (done.stdout, done.returncode) == (b"3.0\n", -signal.SIGBUS)


def test_each_further_optimizer_adds_only_its_own_work(tmp_path):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(20)))
    optimizers = [torch.optim.SGD([parameter], 0.1) for parameter in model.parameters()]
    with numprobe.record(tmp_path, model):
        model(torch.ones(4)).sum().backward()
        for optimizer in optimizers:
            optimizer.step()
    assert len(calls_of(tmp_path, kind="gradient")) == len(calls_of(tmp_path, kind="update")) == 40


def test_modules_of_no_model_are_numbered_and_a_freed_name_is_used_again(tmp_path):
    layers, x = [torch.nn.Linear(4, 4) for _ in range(30)], torch.ones(4)
    with numprobe.record(tmp_path):
        for layer in layers:
            x = torch.nn.Tanh()(layer(x))
    paths = [call["module"] for call in calls_of(tmp_path, kind="module")]
    assert paths[::2] == ["", "Linear", *(f"Linear_{number}" for number in range(1, 29))]
    assert set(paths[1::2]) == {"Tanh"}


def test_a_huge_broadcast_is_compared_through_its_elements(runs):
    for path, value in zip(runs, (1.0, 2.0), strict=True):
        view = torch.full((3,), value).expand(10**6, 10**6, 3)
        with numprobe.record(path):
            torch.nn.Identity()(view)
    assert numprobe.compare(*runs).verdict == "diverged"
    assert numprobe.compare(runs[0], runs[0]).verdict == "identical"
