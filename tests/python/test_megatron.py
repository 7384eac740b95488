"""Megatron Core on four gloo ranks against one process, with no sharding declared."""

import subprocess
from pathlib import Path

import pytest

import numprobe
from command import torchrun


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("megatron")
    for ranks in (1, 4):
        command = torchrun(Path(__file__).with_name("megatron_job.py"), folder, ranks=ranks)
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        assert "numprobe: warning" not in done.stderr
    return folder


@pytest.mark.parametrize(
    "name",
    [
        "data",
        "pipeline",
        "data without rows",
        "pipeline without rows",
        "data on operators",
        "declared",
    ],
)
def test_each_layout_passes(folder, name):
    for pair in (("single", name), (name, "single")):
        result = numprobe.compare(*(folder / one for one in pair))
        assert result.verdict == "equivalent", result
        assert not any("no counterpart" in note for note in result.notes)


@pytest.mark.parametrize(("name", "rank"), [("data scaled", 0), ("pipeline scaled", 2)])
def test_a_layer_is_named_as_in_the_whole_model(folder, name, rank):
    culprit = numprobe.compare(folder / "single", folder / name).culprit
    assert (culprit.module, culprit.rank) == ("decoder.layers.2.mlp", rank)


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        ("data swapped", "decoder.layers.1.mlp.linear_fc1.weight"),
        ("data unreduced", "decoder.layers.2.mlp.linear_fc2.weight"),
    ],
)
def test_a_wrong_shard_is_named(folder, name, parameter):
    assert numprobe.compare(folder / "single", folder / name).culprit.parameter == parameter


def test_a_rank_s_part_of_each_sequence_is_found(folder):
    golden = folder / "whole sequences"
    assert numprobe.compare(golden, folder / "split sequences").verdict == "equivalent"
    culprit = numprobe.compare(golden, folder / "split sequences scaled").culprit
    assert (culprit.module, culprit.rank) == ("2.down", 3)
    assert culprit.token == {"sequence": 2, "position": 6}
