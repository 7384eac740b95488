"""Two real gloo processes under torchrun."""

import re
import shutil
import subprocess

import pytest

import numprobe
import rank_scenarios
from command import calls_of, numprobe_command, shown, torchrun
from rank_scenarios import X, fit, mlps, same_batch, stage_loss


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = torchrun(rank_scenarios.__file__, folder)
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "numprobe: warning" not in done.stderr
    fit(folder / "single", mlps(), same_batch)
    model = mlps()
    with numprobe.record(folder / "single in parts", model):
        for part in X.chunk(4):
            stage_loss(model(part), part).backward()
    return folder


def blamed(folder, golden, target):
    result = numprobe.compare(folder / golden, folder / target)
    assert result.verdict == "diverged", result
    return [(c.rank, c.module) for c in result.culprits]


def test_one_folder_holds_all_ranks_and_their_collectives(folder):
    assert shown(folder / "ddp")["ranks"] == [0, 1]
    call = calls_of(folder / "ddp", "--rank", 1, kind="collective", name="c10d.allreduce_")[0]
    assert {"name": "group", "scalar": "[0, 1]"} in call["inputs"]
    assert {"name": "reduce_op", "scalar": "'sum'"} in call["inputs"]


def test_an_asynchronous_result_is_read_after_it_arrives(folder):
    (call,) = calls_of(folder / "asynchronous", name="c10d.allreduce_")
    assert (call["inputs"][0]["max"], call["outputs"][0]["min"]) == (1, 3)


@pytest.mark.parametrize(
    ("golden", "target"),
    [
        ("ddp", "ddp bf16"),
        ("ddp", "ddp bucket views"),
        ("ddp", "by hand"),
        ("ddp", "fsdp"),
        ("fsdp", "fsdp bf16"),
        ("ddp", "fsdp bf16"),
        ("single", "dtensor"),
        ("single", "declared"),
        ("dtensor", "single"),
        ("single in parts", "pipeline"),
    ],
)
def test_another_layout_of_the_same_training_is_equivalent(folder, golden, target):
    result = numprobe.assert_equivalent(folder / golden, folder / target)
    assert not any("no counterpart" in note for note in result.notes), result


def test_a_term_of_a_sum_over_ranks_is_not_shown_as_the_largest_error(folder):
    result = numprobe.assert_equivalent(folder / "single", folder / "declared")
    assert result.outcome["error"] < 1e-4, result


def test_an_exported_run_keeps_its_guilty_rank(folder, tmp_path):
    for name in ("ddp", "ddp fault"):
        numprobe_command("export", folder / name, "--format", "msprobe", "-o", tmp_path / name)
    assert blamed(tmp_path, "ddp", "ddp fault") == [(1, "blocks.2.act")]
    dumps = "-gp", tmp_path / "ddp/step0", "-tp", tmp_path / "ddp fault/step0"
    done = numprobe_command("msprobe", "compare", *dumps, "-o", tmp_path, "-da")
    assert re.search(r"first difference is \S+forward on rank 1", done.stdout), done.stdout


@pytest.mark.parametrize(
    ("golden", "target"), [("ddp", "ddp fault"), ("fsdp", "fsdp fault"), ("ddp", "fsdp fault")]
)
def test_the_rank_where_an_error_starts_is_named_and_no_other(folder, golden, target):
    assert blamed(folder, golden, target) == [(1, "blocks.2.act")]


@pytest.mark.parametrize("golden", ["by hand", "ddp"])
@pytest.mark.parametrize("target", ["not reduced", "reduced twice"])
def test_a_missing_or_second_reduction_is_blamed_on_its_parameter(folder, golden, target):
    culprit = numprobe.compare(folder / golden, folder / target).culprit
    assert (culprit.module, culprit.parameter) == ("blocks.1.norm", "blocks.1.norm.weight")


@pytest.mark.parametrize(
    ("golden", "target", "module"),
    [
        ("single", "dtensor fault", "1.act"),
        ("single", "declared fault", "1.act"),
        ("single", "declared swapped", "1.up"),
        ("single in parts", "pipeline fault", "1.act"),
    ],
)
def test_a_split_model_is_held_against_a_single_process(folder, golden, target, module):
    assert {name for _, name in blamed(folder, golden, target)} == {module}


def test_a_chosen_rank_is_completed_by_the_shards_of_the_others(folder):
    single = folder / "single"
    assert numprobe.compare(single, folder / "dtensor", ranks=1).verdict == "equivalent"
    assert numprobe.compare(single, folder / "declared fault", ranks=1).culprit.module == "1.act"


def test_one_run_shows_replicas_that_drifted(folder):
    for name in ("ddp", "by hand", "dtensor"):
        assert numprobe.compare(folder / name).verdict != "diverged"
    assert numprobe_command("compare", folder / "ddp").returncode == 0
    culprit = numprobe.compare(folder / "not reduced").culprit
    assert (culprit.step, culprit.parameter) == (0, "blocks.1.norm.weight")
    assert "not reduced over the ranks" in culprit.reason


@pytest.mark.parametrize(
    ("name", "phase"), [("ddp nan", "forward"), ("ddp nan in backward", "backward")]
)
def test_a_nan_is_followed_to_the_rank_that_made_it(folder, name, phase):
    culprit = numprobe.find_nan(folder / name).culprit
    assert (culprit.rank, culprit.phase, culprit.module) == (1, phase, "blocks.1.up")


def test_the_chain_crosses_a_collective(folder):
    chain = numprobe.find_nan(folder / "asynchronous").chain
    assert (chain[0]["rank"], chain[-1]["rank"]) == (1, 0)
    assert "It spreads from rank 1." in [link["event"] for link in chain]


def test_a_missing_rank_is_named_and_never_passed(folder, tmp_path):
    shutil.copy(folder / "ddp" / "rank0.trace", tmp_path)
    result = numprobe.compare(folder / "ddp", tmp_path)
    assert result.verdict == "incomparable"
    assert any("no trace of rank 1" in note for note in result.notes)
    assert numprobe.find_nan(tmp_path).verdict == "inconclusive"
