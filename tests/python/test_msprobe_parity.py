"""One script under msprobe and under numprobe, and each tool on the other's dumps."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import numprobe
from command import PROGRAM, numprobe_command
from msprobe_dumps import MSPROBE_PYTHON, csv_rows, only

JOB = Path(__file__).with_name("msprobe_job.py")
OLD_MSPROBE_PYTHON = Path(__file__).parents[2] / ".venv-msprobe8/bin/python"
STATISTICS = ("Max", "Min", "Mean", "Norm")
TOYS = "toy modules apis structure xor listed some_files model_list recomputation steps tokens"


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    root = tmp_path_factory.mktemp("dumps")
    commands = {
        "ours": [PROGRAM, "run", "--as-msprobe", "--", sys.executable, JOB],
        "26": [MSPROBE_PYTHON, JOB],
        "8": [OLD_MSPROBE_PYTHON, JOB, "llama", "llama_epsilon", "resnet", "recomputation"],
    }
    for tool, command in commands.items():
        (root / tool).mkdir()
        done = subprocess.run(command, cwd=root / tool, capture_output=True, text=True, timeout=400)
        assert done.returncode == 0, done.stderr[-3000:]
        assert tool != "ours" or "numprobe: warning" not in done.stderr
    return root


def files_of(dump):
    return sorted(dump.glob("step*/*/d*.json"))


def entries(file):
    return json.loads(file.read_text())["data"]


def leaves(value, path=()):
    is_tensor = isinstance(value, dict) and "shape" in value and "dtype" in value
    if value and isinstance(value, dict | list) and not is_tensor:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    elif path != ("is_recompute",):
        yield path, value


def assert_same_entry(name, ours, theirs, *, checksums=True):
    ours, theirs = dict(leaves(ours)), dict(leaves(theirs))
    assert ours.keys() == theirs.keys(), name
    for path, their in theirs.items():
        our = ours[path]
        if not (isinstance(their, dict) and "shape" in their):
            assert our == their, (name, path)
            continue
        exact = ["type", "dtype", "shape", "requires_grad", "data_name", *["md5"] * checksums]
        assert [our.get(key) for key in exact] == [their.get(key) for key in exact], (name, path)
        for key in STATISTICS:
            if their.get(key) is not None and our[key] is not None:
                peak = max(abs(their["Max"]), abs(their["Min"]))
                assert math.isclose(our[key], their[key], rel_tol=1e-3, abs_tol=1e-4 * peak), name


@pytest.mark.parametrize("case", [*TOYS.split(), "ranks", "variables"])
def test_options_give_the_same_files(dumps, case):
    ours, theirs = files_of(dumps / "ours" / case), files_of(dumps / "26" / case)
    assert [file.parts[-3] for file in ours] == [file.parts[-3] for file in theirs] != []
    for our, their in zip(ours, theirs, strict=True):
        assert re.sub(r"proc\d+", "", our.parent.name) == re.sub(r"proc\d+", "", their.parent.name)
        mine, expected = entries(our), entries(their)
        is_ordered = case in TOYS
        assert [*mine] == [*expected] if is_ordered else mine.keys() == expected.keys()
        for name, entry in expected.items():
            # msprobe hashes on a thread, while a reduction may write.
            assert_same_entry(name, mine[name], entry, checksums=case != "ranks")
        if is_ordered:
            trees = [json.loads(f.with_name("construct.json").read_text()) for f in (our, their)]
            assert trees[0] == trees[1]
        tensors = [{f.name: f for f in one.parent.glob("*/*.pt")} for one in (our, their)]
        assert tensors[0].keys() == tensors[1].keys()
        for name, file in tensors[0].items():
            assert torch.equal(torch.load(file), torch.load(tensors[1][name])), name


def test_custom_apis_and_units_have_the_same_names(dumps):
    ours, theirs = (entries(*files_of(dumps / tool / "custom")) for tool in ("ours", "26"))
    assert [*ours] == [*theirs]
    assert {"Own.twice.0.forward", "Module.alone.Block.forward.0"} <= ours.keys()
    assert "Own.twice.1.forward" not in ours


def test_a_scope_holds_both_of_its_ends(dumps):
    ours, theirs = (entries(*files_of(dumps / tool / "scope")) for tool in ("ours", "26"))
    assert [*ours] == [*theirs, "Functional.linear.1.forward", "Module.second.fc.Linear.forward.0"]


@pytest.mark.parametrize("release", ["26", "8"])
@pytest.mark.parametrize("model", ["llama", "resnet"])
def test_models_give_the_same_entries(dumps, model, release):
    ours, theirs = (entries(files_of(dumps / tool / model)[0]) for tool in ("ours", release))
    if release == "8":
        theirs = {re.sub("grad$", "grad.0", name): entry for name, entry in theirs.items()}
        del theirs["Torch.ones_like.0.forward"]  # Autograd's own; 26.x has dropped it too.
    # msprobe's nodes lose the backward of a module whose result is then changed in place.
    lost = {name for name in ours if re.search(r"\.layer\.(1\.[anR].*|Sequential)\.backward", name)}
    assert ours.keys() - lost == theirs.keys()
    forward = [name for name in theirs if ".forward" in name]
    assert forward == [name for name in ours if ".forward" in name]
    has_gradients = False
    for name, entry in theirs.items():
        has_gradients = has_gradients or ".forward" not in name
        # It sums gradients in another order, and hashes while an in-place call writes.
        written = r"_\.\d+\.forward|batch_norm|Norm2d|\.layer\.(1\.[aR]|Sequential)"
        is_exact = not has_gradients and not re.search(written, name)
        if not re.search(r"(__iadd__\.\d|shortcut\.Identity)\.backward", name):
            assert_same_entry(name, ours[name], entry, checksums=is_exact)


def test_recomputation_is_marked_as_in_8(dumps):
    marks = [
        {name for name, entry in entries(*files_of(dump)).items() if entry.get("is_recompute")}
        for dump in (dumps / "ours/recomputation", dumps / "8/recomputation")
    ]
    assert marks[0] == marks[1]
    assert "Module.second.fc.Linear.forward.1" in marks[0]


def test_stacks_lead_to_the_same_lines(dumps):
    def lines(tool):
        groups = json.loads(only(dumps / tool / "toy", "*/*/stack.json").read_text()).values()
        own = {
            name: [f for f in frames if JOB.name in f] for names, frames in groups for name in names
        }
        return {name: frames[0] for name, frames in own.items()}

    assert lines("ours") == lines("26")


def test_msprobe_compares_our_dumps_with_its_own(dumps, tmp_path):
    ours, theirs = (files_of(dumps / tool / "llama_tensors")[0] for tool in ("ours", "26"))
    program = "import importlib.metadata as m; m.entry_points(name='msprobe')['msprobe'].load()()"
    command = [MSPROBE_PYTHON, "-c", program, "compare", "-tp", ours, "-gp", theirs, "-o", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    rows = csv_rows(only(tmp_path, "compare_result*.csv"))
    cosines = [float(row["Cosine"]) for row in rows if row["Cosine"][:1].isdecimal()]
    assert len(cosines) > 1000
    assert min(cosines) > 0.9999
    assert all(row["Bench Name"] == row["NPU Name"] for row in rows)


@pytest.mark.parametrize(
    ("golden", "target"),
    [
        ("26/llama", "26/llama_nudged"),
        ("26/resnet", "26/resnet_nudged"),
        ("26/llama_tensors", "26/llama_tensors_nudged"),
        ("8/llama", "26/llama_nudged"),
        ("ours/llama_tensors", "26/llama_tensors_nudged"),
        ("26/llama", "ours/llama_nudged"),
        ("ours/llama", "ours/llama_nudged"),
    ],
)
def test_rounding_in_dumps_is_innocent(dumps, golden, target):
    result = numprobe.compare(dumps / golden, dumps / target)
    assert result.verdict == "equivalent", str(result)
    by_statistics = "tensors" not in golden and not golden[:4] == target[:4] == "ours"
    assert ("cannot show elements in" in " ".join(result.notes)) == by_statistics


@pytest.mark.parametrize("dump", ["26/llama", "26/llama_tensors", "8/llama"])
def test_a_fault_in_dumps_is_named_with_its_line(dumps, dump):
    result = numprobe.compare(dumps / dump, dumps / f"{dump}_epsilon")
    (culprit,) = result.culprits
    assert (culprit.module, culprit.op) == (
        "model.layers.1.post_attention_layernorm",
        "Tensor.__add__",
    )
    assert "variance_epsilon" in culprit.code
    assert re.fullmatch(r"Tensor\.__add__\.\d+\.forward", culprit.entry)


def test_a_trace_alone_is_held_against_a_dump(dumps, tmp_path):
    for file in (dumps / "ours/llama_tensors").glob("*.*"):
        shutil.copy(file, tmp_path)
    nudged = numprobe.compare(tmp_path, dumps / "26/llama_tensors_nudged")
    assert nudged.verdict == "equivalent", str(nudged)
    faulty = numprobe.compare(tmp_path, dumps / "26/llama_tensors_epsilon")
    assert faulty.culprit.module == "model.layers.1.post_attention_layernorm", str(faulty)


def test_a_dump_that_a_crash_cut_off_gives_what_is_whole(dumps, tmp_path):
    for name in ("llama_nudged", "llama_epsilon"):
        shutil.copytree(dumps / "26" / name / "step0", tmp_path / name / "step0")
        (file,) = files_of(tmp_path / name)
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])
    healthy = numprobe.compare(dumps / "26/llama", tmp_path / "llama_nudged")
    assert healthy.verdict == "incomparable"
    assert "is cut off" in " ".join(healthy.notes)
    faulty = numprobe.compare(dumps / "26/llama", tmp_path / "llama_epsilon")
    assert faulty.culprit.op == "Tensor.__add__"


def test_ranks_and_saved_variables_are_runs_too(dumps):
    for case in ("ranks", "variables"):
        result = numprobe.compare(dumps / "26" / case, dumps / "ours" / case)
        assert result.verdict in ("identical", "equivalent"), str(result)
    assert (
        "Distributed.all_reduce" in numprobe_command("show", dumps / "26/ranks", "--calls").stdout
    )
