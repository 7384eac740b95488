"""MindSpore's own dump of kernels: its configuration, its files, and the IR."""

import csv
import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import numprobe
from command import calls_of, numprobe_command, shown, strict_json
from numprobe import _native
from numprobe.mindspore.kernels import STEP_HOOKS_LIBRARY
from processes import python, python_outputs

CHOICE = {
    "steps": [0, 2],
    "include": ["name-regex(.*Dense.*)", "*/Log-op?"],
    "directions": "output",
}


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel 转储")
    jobs = {
        "golden": (1e-5, 2, {}),
        "epsilon": (1e-3, 2, {}),
        "nan": (1e-5, -0.5, {"steps": 0}),
        "chosen": (1e-5, 2, CHOICE),
    }
    commands = [
        ["kernel_job.py", epsilon, shift, folder / name, json.dumps(options)]
        for name, (epsilon, shift, options) in jobs.items()
    ]
    golden_losses, _, _, chosen_losses = python_outputs(*commands)
    assert golden_losses == chosen_losses
    return folder


def copy_of(dump, tmp_path, *left_out):
    return shutil.copytree(dump, tmp_path / dump.name, ignore=shutil.ignore_patterns(*left_out))


def test_the_dump_stops_with_the_recording(dumps):
    assert shown(dumps / "golden")["steps"] == [0, 1, 2]
    assert not shown(dumps / "golden")["notes"]


def test_a_kernel_is_blamed_with_its_line(dumps):
    result = numprobe.compare(dumps / "golden", dumps / "epsilon")
    (culprit,) = result.culprits
    assert (culprit.op, culprit.module, culprit.step) == ("ms.LayerNorm", "norm", 0)
    assert "0.001 in the target and 1e-05 in the golden run" in culprit.reason
    assert "self.norm(self.first_layer(x))" in culprit.code


def test_a_nan_is_traced_to_its_line(dumps):
    culprit = numprobe.find_nan(dumps / "nan").culprit
    assert (culprit.op, culprit.phase) == ("ms.Log", "forward")
    assert "ops.log(" in culprit.code
    assert numprobe.find_nan(dumps / "golden").verdict == "clean"


def test_steps_names_and_sides_are_chosen(dumps):
    assert shown(dumps / "chosen")["steps"] == [0, 2]
    calls = calls_of(dumps / "chosen")
    assert {call["name"] for call in calls if call["module"] != "first_layer"} == {"ms.Log"}
    assert not any(call["inputs"] for call in calls)
    assert numprobe.compare(dumps / "chosen", dumps / "chosen").verdict == "identical"


def test_files_with_numbers_for_names_are_found(dumps):
    assert list((dumps / "golden").rglob("mapping.csv"))
    assert calls_of(dumps / "golden", name="ms.Tanh")[0]["module"].startswith("last.a_name")


def test_run_leaves_the_counting_to_mindspore(dumps, tmp_path):
    options = ["-o", tmp_path, "--level", "kernel", "--steps", "0-2", "--kernel", "data=Tensors"]
    done = numprobe_command("run", *options, "--", *python("kernel_job.py", 1e-5, 2))
    assert done.returncode == 0, done.stderr
    assert numprobe.compare(dumps / "golden", tmp_path).verdict == "identical"
    assert "already holds" in numprobe_command("run", *options, "--", "true").stderr


def test_map_ties_backward_kernels_to_their_forward_line(dumps, tmp_path):
    dump = copy_of(dumps / "epsilon", tmp_path, "graphs")
    result = numprobe.compare(dumps / "golden", dump)
    assert result.culprit.source is None
    assert any("numprobe map --ir" in note for note in result.notes)
    assert "MS_DEV_SAVE_GRAPHS" in numprobe_command("map", dump).stderr

    done = numprobe_command("map", dump, "--ir", dumps / "epsilon/rank_0/graphs", "--json", "-")
    kernels = strict_json(done.stdout)["kernels"]
    (backward,) = [kernel for kernel in kernels if "LayerNormGrad" in kernel["name"]]
    assert backward["forward"].endswith("norm-LayerNorm/LayerNorm-op0")
    assert backward["source"]["code"] == "x = self.norm(self.first_layer(x))"
    assert numprobe.compare(dumps / "golden", dump).culprit.source.startswith("kernel_job.py:")


def ir_of(dump):
    return next((dump / "rank_0/graphs").glob("*.ir")).read_text()


def map_with(dump, tmp_path, data):
    (tmp_path / "edited.ir").write_bytes(data)
    return numprobe_command("map", dump, "--ir", tmp_path / "edited.ir")


def test_ir_that_an_editor_saved_gives_the_same(dumps, tmp_path):
    dump = copy_of(dumps / "nan", tmp_path)
    saved = ir_of(dump).replace("\n", "\r\n\r\n").encode("utf-8-sig")
    assert map_with(dump, tmp_path, saved).stdout == numprobe_command("map", dumps / "nan").stdout


@pytest.mark.parametrize(
    ("marker", "damage", "cause"),
    [
        ("IR entry", lambda line: "import os", "not MindSpore's IR"),
        ("= PrimFunc_Log(", lambda line: line.replace(" = ", " "), "not of the form"),
        ("= PrimFunc_Log(", lambda line: line.partition("Log(")[0] + "Log(%1, (", "not closed"),
        ("Fullname with scope", lambda line: line[:-1], "scope is not in parentheses"),
        ("In file", lambda line: "  # In file net.py", "no line number"),
    ],
)
def test_a_malformed_ir_gets_its_line_and_cause(dumps, tmp_path, marker, damage, cause):
    lines = ir_of(dumps / "nan").splitlines()
    number = next(i for i, line in enumerate(lines) if marker in line)
    lines[number] = damage(lines[number])
    done = map_with(dumps / "nan", tmp_path, "\n".join(lines).encode())
    assert done.returncode == 2
    assert f"edited.ir: line {number + 1}: " in done.stderr
    assert cause in done.stderr


def test_ir_that_is_cut_or_garbled_never_crashes(dumps, tmp_path):
    dump, whole = copy_of(dumps / "nan", tmp_path), ir_of(dumps / "nan").encode()
    assert "cut off" in map_with(dump, tmp_path, whole[: whole.index(b"  %3(")]).stderr
    choices = random.Random(0)
    for _ in range(40):
        data = bytearray(whole[: choices.choice([len(whole), choices.randrange(len(whole))])])
        for _ in range(30):
            data[choices.randrange(len(data))] = choices.choice(b'()"%#:/\n,0')
        assert map_with(dump, tmp_path, bytes(data)).returncode in (0, 2)


def test_a_file_that_is_cut_off_is_counted(dumps, tmp_path):
    dump = copy_of(dumps / "golden", tmp_path)
    file = next(dump.rglob("MatMul*output*.npy"))
    file.write_bytes(file.read_bytes()[:-9])
    (note,) = numprobe.compare(dumps / "golden", dump).notes
    assert f"{file.name}: it is cut off" in note


def as_statistics(dump, tmp_path):
    """A CPU dumps only tensors. This is the table that MindSpore documents for other devices."""
    dump = copy_of(dump, tmp_path, "Parameter.*")
    for folder in dump.glob("rank_0/Net/*/*"):
        names = dict(csv.reader((folder / "mapping.csv").read_text().splitlines()))
        rows = [
            "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,"
            "Max Value,Min Value,Avg Value,L2Norm Value"
        ]
        for file in sorted(folder.glob("*.npy")):
            *cells, _, dtype, _ = names.get(file.name, file.name).split(".")
            x = np.load(file)
            numbers = [x.max(), x.min(), x.mean(), np.linalg.norm(x.ravel())]
            shape = f'"({",".join(map(str, x.shape))})"'
            rows.append(
                ",".join(map(str, [*cells, x.nbytes, dtype, shape, *map(float, numbers), ""]))
            )
            file.unlink()
        (folder / "statistic.csv").write_text("\r\n".join(rows), "utf-8-sig")
    return dump


def test_statistics_are_judged_and_their_limits_stated(dumps, tmp_path):
    golden, epsilon, nan = (
        as_statistics(dumps / n, tmp_path) for n in ("golden", "epsilon", "nan")
    )
    assert numprobe.compare(golden, epsilon).culprit.op == "ms.LayerNorm"
    assert numprobe.find_nan(nan).culprit.op == "ms.Log"
    result = numprobe.compare(dumps / "golden", golden, steps=0)
    assert result.verdict == "equivalent", result
    assert any("cannot show" in note for note in result.notes)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "statistics"}, "cannot dump statistics on a CPU"),
        ({"trigger": "overflow"}, "overflow only on Ascend"),
        ({"trigger": "exception"}, "exception only on Ascend"),
        ({"asynchronous": True}, "asynchronous dump only on Ascend"),
        ({"backend": "GE"}, "GE backend only on Ascend"),
        ({"statistics": ["median"]}, "not 'median'"),
        ({"format": "bin"}, "no setting 'format'"),
    ],
)
def test_what_the_device_lacks_is_refused(tmp_path, settings, cause):
    with pytest.raises(ValueError, match=cause):
        numprobe.record(tmp_path, level="kernel", kernel=settings).__enter__()
    assert not list(tmp_path.iterdir())


def configuration(tmp_path, **options):
    options = json.dumps({"level": "kernel", **options})
    return json.loads(_native.configure_kernel_dump(tmp_path, options, 0, "Ascend")[0].read_text())


def test_configurations_for_ascend(tmp_path):
    settings = {"statistics": "mean,nan count", "statistics_on": "device", "asynchronous": "true"}
    written = configuration(tmp_path, steps="0,5-8", directions="input", kernel=settings)
    common = written["common_dump_settings"]
    assert (common["iteration"], common["input_output"]) == ("0|5-8", 1)
    assert (common["saved_data"], common["statistic_category"]) == (
        "statistic",
        ["avg", "nan count"],
    )
    assert written["e2e_dump_settings"] == {
        "enable": False,
        "trans_flag": True,
        "stat_calc_mode": "device",
        "device_stat_precision_mode": "high",
    }
    (common,) = configuration(tmp_path, kernel={"backend": "ge", "trigger": "overflow"}).values()
    assert (common["op_debug_mode"], common["saved_data"], common["file_format"]) == (
        3,
        "full",
        "npy",
    )
    # A configuration that led to no dump is no empty run.
    assert "dumped no kernel" in numprobe_command("show", tmp_path).stderr


def test_the_step_hooks_mark_steps_and_kernels(tmp_path):
    host = Path(STEP_HOOKS_LIBRARY).resolve().with_name("step_hooks_host")
    forward = "Default/network-Net/fc-Dense/MatMul-op0"
    backward = "Gradients/Default/network-Net/fc-Dense/Grad_MatMul/MatMul-op1"
    graphs = ["0", forward, "0", backward, "1", "", "2", f"{forward},{backward}"]
    command = [host, STEP_HOOKS_LIBRARY, *graphs]
    subprocess.run(command, env={"NUMPROBE_STEP_HOOKS_RUN": tmp_path, "RANK_ID": "0"}, check=True)
    assert (shown(tmp_path)["steps"], shown(tmp_path)["notes"]) == ([0, 1, 2], [])
    for step in ("0", "2"):
        kernels = calls_of(tmp_path, "--step", step, kind="operator")
        assert [(call["name"], call["module"], call["phase"]) for call in kernels] == [
            (forward, "fc", "forward"),
            (backward, "fc", "backward"),
        ]
    done = subprocess.run(command, env={}, check=True, capture_output=True, text=True)
    assert done.stderr.count("NUMPROBE_STEP_HOOKS_RUN does not name a folder") == 1
