"""Quantised models, and `tolerate`."""

import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import numprobe
from bench.following.quantised import QuantisedLinear
from command import numprobe_command
from toys import alter_output, batch, train, transformer

HERE = Path(__file__).parent


def infer(path, model, **options):
    tokens = batch()
    with torch.no_grad(), numprobe.record(path, model.eval(), **options):
        model(tokens)
    return path


@pytest.fixture
def golden(tmp_path):
    return infer(tmp_path / "golden", transformer(), for_follow=True)


def quantised(coarse=None):
    model = transformer()
    for name, module in [*model.blocks.named_modules(prefix="blocks")]:
        if isinstance(module, nn.Linear):
            model.set_submodule(name, layer := QuantisedLinear(module, 3 if name == coarse else 8))
            layer.bias = module.bias
            alter_output(layer, lambda y, bias=module.bias: y + bias)
    return model


@pytest.mark.parametrize("follows", [False, True])
def test_the_verdict_is_about_what_is_not_tolerated(golden, tmp_path, follows):
    def compare(name, model, **options):
        infer(tmp_path / name, model, follow=golden if follows else None, overwrite=True)
        return numprobe.compare(golden, tmp_path / name, **options)

    tolerate = {"QuantisedLinear": 0.02}
    assert compare("int8", quantised()).verdict == "diverged"
    result = compare("int8", quantised(), tolerate=tolerate)
    assert result.verdict == "equivalent", result
    assert "apart from the tolerated 2% in 'QuantisedLinear'" in result.summary
    result = compare("coarse", quantised("blocks.1.down"), tolerate=tolerate)
    assert [culprit.module for culprit in result.culprits] == ["blocks.1.down"], result
    alter_output((model := quantised()).blocks[2].act, lambda y: y * 1.1)
    assert compare("other", model, tolerate=tolerate).culprit.module == "blocks.2.act"


def test_the_coarse_layer_leads_the_ranking_and_is_never_folded_away(golden, tmp_path):
    model = quantised("blocks.1.down")
    result = numprobe.compare(golden, infer(tmp_path / "followed", model, follow=golden))
    assert result.culprit.module == result.ranking[0]["module"] == "blocks.1.down"
    assert len(result.culprits) == 12
    assert result.ranking[0]["error"] > 20 * result.ranking[1]["error"]
    free = numprobe.compare(golden, infer(tmp_path / "free", model))
    assert "blocks.1.down" in [culprit.module for culprit in free.culprits]


@pytest.mark.filterwarnings("ignore")
def test_the_weights_of_torch_ao_are_read(golden, tmp_path):
    model = torch.ao.quantization.quantize_dynamic(transformer(), {nn.Linear}, torch.qint8)
    result = numprobe.compare(golden, infer(tmp_path / "int8", model, follow=golden))
    assert {culprit.cause for culprit in result.culprits} == {"weight"}, result
    assert all(1e-3 < culprit.error_out < 1e-2 for culprit in result.culprits)
    assert len(result.notes) == 1
    numprobe.assert_equivalent(golden, tmp_path / "int8", tolerate="Linear=5%")


def test_the_weights_of_torchao_are_read(golden, tmp_path):
    python, runs = HERE.parents[1] / ".venv-torchao/bin/python", [tmp_path / "a", tmp_path / "b"]
    subprocess.run([python, HERE / "torchao_job.py", golden, *runs], check=True)
    for run in runs:
        result = numprobe.compare(golden, run)
        assert result.culprit.cause == "weight"
        assert 1e-3 < result.culprit.error_out < 1e-2
        assert not any("not read" in note for note in result.notes)
        numprobe.assert_equivalent(golden, run, tolerate=["blocks.*=0.02"])


def test_another_argument_can_be_tolerated_in_a_training(runs):
    model = transformer()
    for block in model.blocks:
        block.act.approximate = "tanh"
    train(runs[0], transformer())
    train(runs[1], model)
    assert numprobe_command("compare", *runs).returncode == 1
    assert numprobe_command("compare", *runs, "--tolerate", "*.act = 0.2%").returncode == 0
    assert numprobe_command("compare", *runs, "--tolerate", "*.act=1e-5").returncode == 1
    done = numprobe_command("compare", *runs, "--tolerate", "*.acts=0.1")
    assert done.returncode == 1
    assert "tolerate '*.acts' matched no module" in done.stdout


@pytest.mark.parametrize("text", ["*.act", "*.act=", "=0.1", "a=2", "a=-0.1", "a=nan", "a=0,1"])
def test_a_wrong_declaration_is_refused(golden, text):
    with pytest.raises(ValueError, match="tolerate takes PATTERN=ERROR"):
        numprobe.compare(golden, golden, tolerate=text)
