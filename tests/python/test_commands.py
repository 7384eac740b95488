"""`numprobe run`, and what the commands print and return."""

import os
import sys

import pytest
import torch

import numprobe
from command import calls_of, numprobe_command, shown, strict_json, torchrun
from toys import train, transformer

SCRIPT = """
import os, sys
import torch
from torch import distributed, nn

if "RANK" in os.environ:
    distributed.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 4), nn.Softplus(beta=float(sys.argv[1])), nn.Linear(4, 1))
if "RANK" in os.environ:
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1) if sys.argv[2] == "train" else None
for step in range(3):
    for micro_batch in range(2 if optimizer else 1):
        loss = nn.MSELoss()(model(torch.randn(8, 4)), torch.zeros(8, 1))
        loss.backward()
    if optimizer:
        optimizer.step()
        optimizer.zero_grad()
print(os.environ.get("CUSTOMIZED"))
sys.exit(int(sys.argv[3]))
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "训练 script.py"
    path.write_text(SCRIPT)
    return path


def test_a_script_is_recorded_unchanged_and_its_fault_found(runs, script, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = 'yes'")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    golden = numprobe_command(
        "run", "-o", runs[0], "--", sys.executable, script, 1, "train", 0, env=environment
    )
    assert (golden.returncode, golden.stdout.strip()) == (0, "yes")
    assert shown(runs[0])["steps"] == [0, 1, 2]
    assert shown(runs[0])["notes"] == []
    assert len(calls_of(runs[0], name="aten.softplus", module="1")) == 2

    options = ["--steps", "0,2", "--tensors", "--exclude", "MSELoss"]
    target = numprobe_command(
        "run", "-o", runs[1], *options, "--", sys.executable, script, 2, "train", 7
    )
    assert target.returncode == 7
    assert shown(runs[1])["steps"] == [0, 2]
    assert calls_of(runs[1], name="aten.softplus")[0]["outputs"][0]["kept"]

    done = numprobe_command("compare", *runs, "--json", tmp_path / "result.json")
    culprit = strict_json((tmp_path / "result.json").read_text())["culprit"]
    assert done.returncode == 1
    assert [culprit[key] for key in ("step", "rank", "phase", "module", "op", "source")] == [
        0,
        0,
        "forward",
        "1",
        "aten.softplus",
        "训练 script.py:15",
    ]
    assert "beta is 2 in the target and 1 in the golden run" in done.stdout
    assert "loss = nn.MSELoss()(model(" in done.stdout
    assert len(done.stdout.splitlines()) <= 24


def test_without_an_optimizer_each_call_of_the_model_is_a_step(tmp_path, script):
    numprobe_command(
        "run", "-o", tmp_path / "run", "--steps", "1-", "--", sys.executable, script, 1, "infer", 0
    )
    assert shown(tmp_path / "run")["steps"] == [1, 2]
    assert len(calls_of(tmp_path / "run", name="aten.softplus_backward")) == 1


def test_the_ranks_of_a_launcher_are_recorded(tmp_path, script):
    done = numprobe_command("run", "-o", tmp_path / "run", "--", *torchrun(script, 1, "train", 0))
    assert done.returncode == 0, done.stderr
    run = shown(tmp_path / "run")
    assert (run["ranks"], run["steps"], run["notes"]) == ([0, 1], [0, 1, 2], [])
    assert calls_of(tmp_path / "run", "--rank", 1, name="aten.softplus", module="1")


def test_a_script_without_modules_needs_from_start(tmp_path):
    command = ["--", sys.executable, "-c", "import torch; torch.ones(2).exp()"]
    done = numprobe_command("run", "-o", tmp_path, *command)
    assert (done.returncode, "--from-start" in done.stderr) == (2, True)
    assert numprobe_command("run", "-o", tmp_path, "--from-start", *command).returncode == 0
    assert calls_of(tmp_path, name="aten.exp")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "already holds a run"),
        (["--overwrite", "--level", "deep"], "level takes"),
        (["--overwrite", "--sharding", "fc.weight"], "PATTERN=DIM"),
        (["--overwrite", "--keep-differing", "1", "--baseline", "."], "delete the baseline"),
    ],
)
def test_run_refuses_before_it_starts_or_deletes_anything(tmp_path, options, message):
    train(tmp_path, transformer())
    done = numprobe_command("run", "-o", ".", *options, "--", "touch", "started", cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["rank0.trace"]


def test_exit_codes_and_json_of_compare(runs, tmp_path):
    train(runs[0], transformer())
    train(runs[1], transformer().bfloat16())
    for arguments, code, verdict in (
        ([runs[0], runs[0]], 0, "identical"),
        (runs, 0, "equivalent"),
        ([*runs, "--exact"], 1, "diverged"),
        ([*runs, "--steps", 5], 2, "incomparable"),
        ([runs[0], tmp_path / "absent"], 2, "incomparable"),
    ):
        done = numprobe_command("compare", *arguments, "--json", "-")
        result = strict_json(done.stdout)
        assert (done.returncode, result["verdict"]) == (code, verdict)
        assert (result["culprit"] is None) == (code != 1)
    assert numprobe_command("compare", *runs, "--no-such-flag").returncode == 2


def test_show_goes_from_the_run_to_one_call(tmp_path):
    model = transformer()
    train(tmp_path, model, count=2)
    assert "Steps     0-1" in numprobe_command("show", tmp_path).stdout
    listing = numprobe_command("show", tmp_path, "--match", "blocks.1.act").stdout.splitlines()
    assert len(listing) == 4
    detail = numprobe_command("show", tmp_path, "--call", listing[1].split()[0]).stdout
    for expected in (
        "aten.gelu",
        "approximate = 'none'",
        "float32[4, 12, 64]",
        "self.act(self.up(x))",
    ):
        assert expected in detail
    for option, message in (
        ("--step", "(has 0-1)"),
        ("--call", "has no call"),
        ("--rank", "(has 0)"),
    ):
        done = numprobe_command("show", tmp_path, option, 99999)
        assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["attention", "注意力"])
def test_a_csv_file_has_a_byte_order_mark_if_excel_needs_one(tmp_path, name):
    model = torch.nn.ModuleDict({"first": torch.nn.Tanh(), name: torch.nn.Linear(4, 4)})
    with numprobe.record(tmp_path / "run", model):
        for _ in range(3000):  # The name then comes after the first write to the file.
            x = model["first"](torch.ones(4))
        model[name](x)
    numprobe_command("compare", *[tmp_path / "run"] * 2, "--csv", tmp_path / "rows.csv")
    text = (tmp_path / "rows.csv").read_text()
    assert text.count("\ufeff") == text.startswith("\ufeff") == (not name.isascii())
    assert name in text
    assert text.count("aten.tanh") == 3000
