"""`follow` and `substitute`, within MindSpore and between the frameworks."""

import subprocess

import mindspore as ms
import pytest
from mindspore import nn

import numprobe
from ports import WIDTH, Cnn, Transformer, record, seeded, step_function
from processes import HERE


def scale_output(cell, factor):
    construct = cell.construct
    cell.construct = lambda x: construct(x) * factor


def modules_of(result):
    return {culprit.module for culprit in result.culprits}


@pytest.mark.parametrize("level", ["operator", "module"])
@pytest.mark.parametrize("kind", [Transformer, Cnn])
def test_a_faithful_port_follows_pytorch(originals, tmp_path, kind, level):
    golden = originals / f"{kind.__name__} for following"
    record(tmp_path, seeded(kind()), follow=golden, level=level)
    result = numprobe.compare(golden, tmp_path)
    assert result.verdict == "equivalent", result
    assert 0 < result.ranking[0]["error"] < 1e-5


def test_all_faults_of_a_port_are_named(originals, tmp_path):
    golden, model = originals / "Transformer for following", Transformer()
    model.blocks[1].norm2 = nn.LayerNorm((WIDTH,), epsilon=1e-2)
    scale_output(model.blocks[0].attention.out, 1.5)
    scale_output(model.head, 1.001)
    record(tmp_path, seeded(model), follow=golden)
    result = numprobe.compare(golden, tmp_path)
    assert modules_of(result) == {"blocks.0.attention.out", "blocks.1.norm2", "head"}, result
    assert result.ranking[0]["module"] == "blocks.0.attention.out"


def test_the_culprit_of_a_port_is_confirmed(originals, tmp_path):
    golden, model = originals / "Transformer for following", Transformer()
    scale_output(model.blocks[1].attention.out, 1.5)
    record(tmp_path, seeded(model), follow=golden, substitute="blocks.1.attention.out")
    result = numprobe.compare(golden, tmp_path)
    assert result.followed["confirmed"], result


def test_weights_and_moments_follow(runs):
    def trained(path, model, **options):
        step = step_function(model, nn.Adam(model.trainable_params(), 1e-3))
        return record(path, model, 3, step, **options)

    expected = trained(runs[0], seeded(Transformer()), for_follow=True)
    assert trained(runs[1], seeded(Transformer(), seed=1), follow=runs[0]) == expected
    assert {culprit.cause for culprit in numprobe.compare(*runs).culprits} == {"weight"}


def test_dropout_follows_within_mindspore_and_both_ways_with_pytorch(originals, runs, tmp_path):
    for seed, path, options in (
        (1, runs[0], {"for_follow": True}),
        (2, runs[1], {"follow": runs[0]}),
    ):
        ms.set_seed(seed)
        record(path, seeded(Transformer(dropout=0.25)), **options)
    numprobe.assert_equivalent(*runs)
    golden = originals / "Transformer with dropout"
    record(tmp_path / "port", seeded(Transformer(dropout=0.25)), follow=golden)
    numprobe.assert_equivalent(golden, tmp_path / "port")
    python = HERE.parents[1] / ".venv/bin/python"
    subprocess.run([python, HERE / "originals.py", tmp_path / "back", runs[0]], check=True)
    numprobe.assert_equivalent(runs[0], tmp_path / "back")


@pytest.mark.usefixtures("graph_mode")
def test_graph_mode_is_refused(originals, tmp_path):
    with pytest.raises(ValueError, match="follow needs PyNative mode"):
        record(tmp_path, Transformer(), follow=originals / "Transformer for following")
