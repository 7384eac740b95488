"""The native observer: it sees what the dispatch mode sees, and is built once or done without."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import numprobe
from command import calls_of, numprobe_command
from toys import batch, loss_of, transformer

JOB = """
import sys, torch, numprobe
for name in sys.argv[1:]:
    with numprobe.record(name):
        torch.ones(3).exp()
"""


def trained(checkpointing=None, around=contextlib.nullcontext, **options):
    def work():
        model = transformer(**options)
        model.checkpointing = checkpointing
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        with around():
            loss = loss_of(model, batch())
        loss.backward()
        optimizer.step()

    return work


def transformed():
    weight = torch.randn(3, 3)
    return torch.func.vmap(lambda x: (weight @ x).sin().sum())(torch.randn(5, 3))


def twice_differentiated():
    x = torch.randn(5, requires_grad=True)
    (first,) = torch.autograd.grad(x.clone().mul_(x).tanh().sum(), x, create_graph=True)
    first.square().sum().backward()


def with_settings():
    x = torch.arange(6, dtype=torch.int32).to(torch.float64, memory_format=torch.contiguous_format)
    parts = torch.where(x > 2, x, -1).div(2, rounding_mode="floor").split(2)
    return torch.stack(parts)[torch.tensor([0, 2]), 1].max(0).values.item()


WORK = {
    "plain": trained(dropout=0.1),
    "autocast": trained(around=lambda: torch.autocast("cpu")),
    "reentrant": trained({"use_reentrant": True}),
    "recomputed": trained({"use_reentrant": False}),
    "offloaded": trained(around=torch.autograd.graph.save_on_cpu),
    "transformed": transformed,
    "twice": twice_differentiated,
    "settings": with_settings,
}


@pytest.mark.parametrize("name", WORK)
def test_both_ways_record_the_same(runs, monkeypatch, capfd, name):
    for run, setting in zip(runs, ("off", ""), strict=True):
        monkeypatch.setenv("NUMPROBE_OBSERVER", setting)
        torch.manual_seed(0)
        with numprobe.record(run):
            WORK[name]()
    assert "not recorded" not in capfd.readouterr().err
    assert b"dispatch mode" not in (runs[1] / "rank0.trace").read_bytes()
    assert (result := numprobe.compare(*runs)).verdict == "identical", result

    def forward_of(run):
        calls = calls_of(run, kind="operator", phase="forward")
        return sorted(
            repr(
                (
                    call["name"],
                    call["module"],
                    call["source"],
                    [one.get("scalar") for one in call["inputs"]],
                )
            )
            for call in calls
            if "failed" not in call["flags"]
        )

    assert forward_of(runs[1]) == forward_of(runs[0])


def test_a_loss_that_takes_another_overload_under_a_mode_still_pairs(runs, monkeypatch):
    for run, setting, nudge in zip(runs, ("", "off"), (1, 1 + 2**-20), strict=True):
        monkeypatch.setenv("NUMPROBE_OBSERVER", setting)
        torch.manual_seed(0)
        logits = (torch.randn(200, 2, 30) * nudge).requires_grad_()
        labels, lengths = torch.randint(1, 30, (2, 20)), torch.tensor([[200, 190], [20, 15]])
        with numprobe.record(run):
            torch.nn.functional.ctc_loss(logits.log_softmax(-1), labels, *lengths).backward()
    assert "ctc_loss_backward" in str(numprobe_command("compare", *runs, "--calls").stdout)


def test_no_python_runs_for_an_operator(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMPROBE_OBSERVER", "")
    x, entered = torch.ones(3, requires_grad=True), []

    def work(count):
        y = x
        for _ in range(count):
            y = (y * 2).sin()
        y.sum().backward()

    with numprobe.record(tmp_path):
        for count in (1, 1, 1, 50):
            entered.append([])
            sys.setprofile(lambda frame, event, _: event == "call" and entered[-1].append(1))
            work(count)
            sys.setprofile(None)
    assert len(entered[-1]) < len(entered[-2]) + 49  # The garbage collector may call some.
    assert len(calls_of(tmp_path, name="aten.cos")) == 53


def test_ctrl_c_reaches_the_program_from_inside_the_observer(tmp_path):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    with pytest.raises(KeyboardInterrupt), numprobe.record(tmp_path, summaries="operators"):
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        for _ in range(10**5):
            torch.ones(3).exp()


def jobs(folder, count, compiler):
    """Processes that start at once, with no observer built yet."""
    settings = {"XDG_CACHE_HOME": str(folder), "CXX": compiler, "NUMPROBE_OBSERVER": ""}
    started = [
        subprocess.Popen(
            [sys.executable, "-c", JOB, f"{rank} first", f"{rank} second"],
            cwd=folder,
            env=os.environ | settings,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    messages = [job.communicate(timeout=600)[1] for job in started]
    assert [job.returncode for job in started] == [0] * count, messages
    assert len(calls_of(folder / "0 second", name="aten.exp")) == 1
    return messages


def test_many_ranks_build_it_once(tmp_path):
    messages = "".join(jobs(tmp_path, 3, "c++"))
    assert (messages.count("compiling the native observer"), "warning" in messages) == (1, False)
    assert b"dispatch mode" not in Path(tmp_path, "2 first/rank0.trace").read_bytes()


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [
        ("no-such-compiler", "there is no compiler"),
        ("false", "could not be built"),
        ("true", "could not be built"),  # It succeeds, and the test of what it made fails.
    ],
)
def test_without_it_recording_warns_once_and_goes_on(tmp_path, compiler, cause):
    (message,) = jobs(tmp_path, 1, compiler)
    assert (message.count("warning"), cause in message) == (1, True)
