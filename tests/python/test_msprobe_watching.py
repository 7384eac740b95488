"""TrainerMon, grad_probe and config_check, against the real msprobe 8.x, which has all three."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from command import PROGRAM, numprobe_command
from msprobe_dumps import MSPROBE_PYTHON, csv_rows, only, xlsx_sheets
from numprobe.msprobe.pytorch import TrainerMon
from toys import transformer
from trainings import fit

JOB = Path(__file__).with_name("msprobe_watch_job.py")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    root = tmp_path_factory.mktemp("watching")
    # Matplotlib is in msprobe's environment.
    borrowed = {"PYTHONPATH": str(only(MSPROBE_PYTHON.parents[1], "lib/*/site-packages"))}
    commands = {
        "ours": [PROGRAM, "run", "--as-msprobe", "--", sys.executable, JOB],
        "theirs": [MSPROBE_PYTHON.parents[2] / ".venv-msprobe8/bin/python", JOB],
    }
    for tool, command in commands.items():
        (root / tool).mkdir()
        environment = os.environ | (borrowed if tool == "ours" else {})
        done = subprocess.run(
            command, cwd=root / tool, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr[-3000:]
        assert "numprobe: warning" not in done.stderr
    return root / "ours", root / "theirs"


def assert_same_sheet(ours, theirs, *keys):
    known = {tuple(row[key] for key in keys): row for row in csv_rows(ours)}
    rows = [row for row in csv_rows(theirs) if row.get("norm") != "nan"]
    assert rows
    for their in rows:
        our = known[tuple(their[key] for key in keys)]
        assert list(our) == list(their)
        for title, cell in their.items():
            if our[title] != cell:
                assert float(our[title]) == pytest.approx(float(cell), rel=1e-5, abs=2e-6), their


def test_trainer_monitor_writes_the_same_sheets(both):
    ours, theirs = (only(root, "monitor_output/*-rank0-*") for root in both)
    sheets = list(theirs.glob("*_[12]-[12].csv"))
    assert len(sheets) >= 16
    for sheet in sheets:
        keys = ("name", "micro_step") if sheet.name.startswith("actv") else ("name",)
        assert_same_sheet(ours / sheet.name, sheet, *keys)
    found = [
        json.loads(only(root, "*/anomaly_detected/rank0/anomaly.json").read_text()) for root in both
    ]
    events = [{(one["tag_name"], one["step"], *one) for one in all_.values()} for all_ in found]
    # msprobe takes the gradient that an input does not have for NaN.
    assert events[0] >= {event for event in events[1] if "input" not in event[0]} != set()


def test_gradient_probe_writes_the_same_files(both):
    ours, theirs = both
    for level in ("L0", "L2", "other"):
        sheet = f"{level}/rank0/grad_summary_2.csv"
        assert_same_sheet(ours / sheet, theirs / sheet, "param_name")
        assert not (ours / level / "rank0/grad_summary_0.csv").exists()
    directions = [np.load(root / "L2/rank0/step1/0.weight.npy") for root in both]
    np.testing.assert_array_equal(*directions, strict=True)
    assert_same_sheet(*(root / "similar/rank0/similarities.csv" for root in both), "step")
    pictures = [sorted(file.name for file in root.glob("similar/*/*/*.png")) for root in both]
    assert pictures[0] == pictures[1]


def test_config_check_holds_our_pack_against_msprobes(both, tmp_path):
    packs = [root / "pack.zip" for root in both]
    done = numprobe_command("msprobe", "config_check", "-c", *packs, "-o", tmp_path)
    assert done.returncode == 0, done.stderr
    sheets = xlsx_sheets(tmp_path / "result.xlsx")
    assert {row["filename"]: row["pass_check"] for row in sheets["summary"]}[
        "hyperparameters"
    ] == "pass"
    for name, count in (("weights", 4), ("dataset", 3)):
        first = [row for row in sheets[name] if row["norm_relative_diff"] not in ("", "nan")]
        assert [float(row["norm_relative_diff"]) < 1e-6 for row in first] == [True] * count


def test_config_check_compares_checkpoints(tmp_path):
    for seed in (0, 1):
        torch.save(
            {"w": torch.tensor([3.0, 4.0 * seed]), "b": torch.ones(1 + seed)},
            tmp_path / f"{seed}.pt",
        )
    numprobe_command("msprobe", "config_check", "-c", "0.pt", "1.pt", cwd=tmp_path)
    assert json.loads((tmp_path / "ckpt_similarity.json").read_text()) == {
        "w": {"l2": 4, "cos": pytest.approx(0.6), "numel": 2, "shape": [2]},
        "b": {"l2": None, "cos": None, "numel": [1, 2], "shape": [[1], [2]]},
    }


def test_a_dynamic_monitor_follows_its_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DYNAMIC_MONITOR", "True")
    monkeypatch.setenv("MONITOR_OUTPUT_DIR", str(tmp_path))
    file, model = tmp_path / "config.json", transformer()
    file.write_text("{}")
    wanted = {"dynamic_on": True, "wg_distribution": True, "targets": {"module.head": {}}}
    wanted |= {"collect_times": 2, "step_interval": 2, "step_count_per_record": 2}
    optimizer, monitor = torch.optim.SGD(model.parameters()), TrainerMon(file)
    monitor.set_monitor(model, optimizer)
    fit(model, optimizer, 12, lambda step: step == 2 and file.write_text(json.dumps(wanted)))
    monitor.close()
    rows = csv_rows(only(tmp_path, "*/grad_reduced_3-5.csv"))
    assert [(row["name"], row["step"]) for row in rows[::2]] == [
        ("head.weight", "3"),
        ("head.weight", "5"),
    ]
