"""Replay and perturbation."""

import subprocess
import sys
from pathlib import Path

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

import numprobe
from ports import Cnn, Transformer, record, seeded, train

SETUP = """
import mindspore

exact = mindspore.ops.Tanh.__call__

def coarse(primitive, input):
    result = exact(primitive, input)
    return result if input.dtype == mindspore.float64 else result.half().float()

mindspore.ops.Tanh.__call__ = coarse
"""


@pytest.mark.parametrize("tensors", [False, True])
def test_healthy_models_have_no_finding(tmp_path, tensors):
    with numprobe.record(tmp_path, tensors=tensors, framework="mindspore") as run:
        for kind in (Transformer, Cnn):
            train(seeded(kind()), run, 1)
    result = numprobe.check(tmp_path)
    assert result.verdict == "passed", result
    assert result.coverage["checked"] > 0.95 * result.coverage["calls"], result
    assert (result.coverage["recorded"] > 0) == tensors


def test_a_faulty_kernel_is_named_forward_and_has_a_script(tmp_path):
    x = ms.Tensor(np.random.default_rng(0).normal(size=(20, 30)), ms.float32)
    with numprobe.record(tmp_path, framework="mindspore"):
        ms.grad(lambda x: ops.tanh(x.T).sum())(x)
    (tmp_path / "coarse.py").write_text(SETUP)
    result = numprobe.check(tmp_path, imports=tmp_path / "coarse.py")
    found = [(culprit.op, culprit.phase) for culprit in result.culprits]
    assert found[0] == ("ms.Tanh", "forward"), result
    assert "numprobe" not in Path(result.culprit.script).read_text()
    done = subprocess.run([sys.executable, result.culprit.script], capture_output=True, text=True)
    assert (done.returncode, "Relative distance" in done.stdout) == (1, True), done.stderr[-1000:]


@pytest.mark.parametrize("kind", ["precision", "noise", "bit", "swap", "repeat", "cpu"])
def test_perturbing_changes_no_bit(tmp_path, kind):
    assert record(tmp_path, seeded(Cnn()), perturb=kind) == train(seeded(Cnn()))
    result = numprobe.sensitivity(tmp_path)
    assert {one["phase"] for one in result.ranking} == {"forward", "backward"}


class Cancelling(nn.Cell):
    def construct(self, x):
        return ops.tanh(x) - x


def test_cancellation_ranks_first(tmp_path):
    with numprobe.record(tmp_path, model := Cancelling(), perturb="noise"):
        model(ms.Tensor(np.linspace(0.01, 0.02, 50), ms.float32))
    assert numprobe.sensitivity(tmp_path).culprit.op.startswith("ms.Sub")


def test_fix_goes_on_with_the_wider_result(tmp_path):
    x = ms.Tensor(np.full(4096, 0.1), ms.float16)
    plain = ops.cumsum(x, 0)[-1].item()
    with numprobe.record(tmp_path, perturb="precision", fix=True, framework="mindspore"):
        fixed = ops.cumsum(x, 0)[-1].item()
    assert (plain < 300, fixed) == (True, pytest.approx(409.5, abs=0.5))
