"""`check` holds each compiled region against its eager graph, with real miscompilations planted."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import numprobe

FAULTS = Path(__file__).with_name("faulty_compiler.py")
X = torch.linspace(-2, 2, 64).reshape(8, 8)


class Gate(nn.Module):
    def forward(self, x):
        return x.tanh() + 0.5


def network():
    torch.manual_seed(0)
    parts = {"up": nn.Linear(8, 16), "norm": nn.BatchNorm1d(16), "act": nn.GELU(), "gate": Gate()}
    model = nn.Sequential()
    for name, part in parts.items():
        model.add_module(name, part)
    return model


def record(path, model, trains=True, **options):
    torch.compiler.reset()
    with numprobe.record(path, model, **options), torch.set_grad_enabled(trains):
        result = torch.compile(model, fullgraph=True)(X.to(model.up.weight.dtype))
        if trains:
            result.square().sum().backward()
    return path


def check(run, **options):
    return numprobe.check(run, include="compiled region", **options)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    return record(tmp_path_factory.mktemp("training"), network(), tensors=True)


def test_a_healthy_region_passes_with_what_it_recorded(training):
    result = check(training)
    assert result.verdict == "passed", result
    assert result.coverage["recorded"] == 2


def test_a_healthy_region_passes_in_16_bits_with_dropout_on_made_inputs(tmp_path):
    result = check(record(tmp_path, network().append(nn.Dropout()).bfloat16(), trains=False))
    assert result.verdict == "passed", result


def test_a_wrong_decomposition_and_a_wrong_lowering_are_each_narrowed_to_their_node(
    training, monkeypatch
):
    monkeypatch.setenv("FAULTY_COMPILER", "lowering,backward")
    result = check(training, imports=[str(FAULTS)])
    found = [(one.phase, one.module, one.op) for one in result.culprits]
    assert found == [("forward", "gate", "aten.tanh"), ("backward", "act", "aten.gelu_backward")]
    assert "return x.tanh() + 0.5" in str(result)


def test_a_wrong_rewrite_is_narrowed_to_the_nodes_that_it_needs_and_reproduced(
    training, monkeypatch
):
    monkeypatch.setenv("FAULTY_COMPILER", "fusion")
    culprit = check(training, imports=[str(FAULTS)]).culprit
    assert "these 2 together show it: aten.tanh in gate at" in culprit.reason
    assert "; aten.add in gate at test_compiled_check.py:" in culprit.reason
    assert "import numprobe" not in Path(culprit.script).read_text()
    for fault, code in (("fusion", 1), ("", 0)):
        environment = os.environ | {"FAULTY_COMPILER": fault}
        done = subprocess.run(
            [sys.executable, culprit.script], env=environment, capture_output=True
        )
        assert done.returncode == code and b"Relative distance" in done.stdout, done.stderr


def test_a_miscompilation_of_the_run_shows_in_its_kept_results(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULTY_COMPILER", "decomposition")
    code = "import sys, faulty_compiler, test_compiled_check as own\n"
    code += "own.record(sys.argv[1], own.network(), trains=False, tensors=True)"
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=FAULTS.parent, check=True)
    result = check(tmp_path)
    assert result.verdict == "failed"
    assert "That is what the run recorded" in result.culprit.reason


def test_a_region_without_its_graph_is_not_passed(tmp_path):
    torch.compiler.reset()
    model = torch.compile(network(), fullgraph=True)
    model(X)
    with numprobe.record(tmp_path, model):
        model(X)
    result = check(tmp_path)
    assert result.verdict == "inconclusive"
    assert "compiled before the recording began" in result.summary


def test_a_graph_that_names_code_is_refused(training, tmp_path):
    shutil.copytree(training, tmp_path / "run")
    (file,) = (tmp_path / "run" / "graphs").iterdir()
    graph = json.loads(file.read_text())
    graph["nodes"][0][2] = {"x=print('ran'),y": 1}
    file.write_text(json.dumps(graph))
    result = check(tmp_path / "run")
    assert result.verdict == "inconclusive"
    assert "is no operator" in result.summary
