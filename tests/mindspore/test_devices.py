"""The path of accelerators, taken here by tensors on the CPU."""

import re

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn

import numprobe
from command import calls_of
from numprobe.adapter import Shard, TensorDescription
from numprobe.device.portable import PortableLane
from numprobe.mindspore.device.arrays import MindSporeArrays
from numprobe.mindspore.device.queue import agrees
from numprobe.mindspore.settings import precisions
from numprobe.mindspore.tensors import MindSporeBridge
from ports import seeded


@pytest.mark.parametrize("name", ["float64", "float32", "bfloat16", "int8", "int64", "bool"])
def test_operators_give_the_summary_of_the_native_kernel(name):
    values = np.random.default_rng(0).normal(size=(370, 329)) * 20
    if "float" in name:
        values[5, :5] = np.nan, np.inf, -np.inf, -0.0, -60000
    if name == "float64":
        values[6, :2] = -1.7e308, 1e200
    usual = ms.Tensor(values).astype(getattr(ms, name))
    cases = [
        (usual, None),
        (usual.t(), Shard((400, 400), (11, 2), False)),
        (usual[3:, 1::2], None),
        (usual[0, 0], None),
        (ms.Tensor(np.zeros(3)).astype(usual.dtype), None),
    ]
    summary = PortableLane(MindSporeArrays(), piece=1 << 15)
    for tensor, shard in cases:
        assert agrees(summary, tensor, shard), (tensor.shape, shard)


@pytest.mark.parametrize(("dtype", "most"), [("float32", 12), ("float16", 13)])
def test_a_tensor_takes_few_kernels(dtype, most):
    names, lane = ["Concat"], PortableLane(MindSporeArrays())  # That one bypasses the mode.

    class Count(ms.MsDispatchMode):
        def __ms_dispatch__(self, operator, args=(), kwargs=None):
            names.append(operator.name)
            return operator(*args, **(kwargs or {}))

    tensor = ms.Tensor(np.random.default_rng(0).normal(size=1 << 17).astype(dtype))
    assert agrees(lane, tensor, None)
    with Count():
        lane.submit(0, tensor, TensorDescription(dtype, tensor.shape), 0)
    kernels = [
        name for name in names if not re.search("View|Reshape|Slice|Broadcast|Squeeze", name)
    ]
    assert 8 <= len(kernels) <= most, kernels


def small_net():
    return seeded(nn.SequentialCell(nn.Dense(6, 5), nn.Tanh(), nn.Identity()))


def gradients_of(model):
    x = ms.Tensor(np.random.default_rng(0).normal(size=(4, 6)), ms.float32)
    return ms.grad(lambda: model(x).t().sin().sum(), None, model.trainable_params())()


def edges_of(run):
    """Less those of constants, which are known again only if they get the same address."""
    return [
        (call["name"], call["parent"], slot["digest"], slot["producer"], slot["kept"])
        for call in calls_of(run)
        for slot in (*call["inputs"], *call["outputs"])
        if slot.get("min") != slot.get("max")
    ]


@pytest.mark.parametrize("options", [{"tensors": True}, {"level": "module"}], ids=str)
def test_a_step_is_recorded_alike_with_no_copy_to_the_host(runs, capfd, monkeypatch, options):
    monkeypatch.setattr(MindSporeBridge, "to_host", None)
    plain = gradients_of(small_net())[0].asnumpy().tobytes()
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        model = small_net()
        with numprobe.record(run, model, summaries=summaries, **options):
            assert gradients_of(model)[0].asnumpy().tobytes() == plain
    assert "numprobe" not in capfd.readouterr().err
    result = numprobe.compare(*runs)
    assert (result.verdict, result.notes) == ("identical", [])
    assert edges_of(runs[1]) == edges_of(runs[0]) != []


def test_a_view_stays_a_view(tmp_path):
    x = ms.Tensor(np.arange(6.0).reshape(2, 3))
    with numprobe.record(tmp_path, summaries="operators"):
        view = x.t()
        x[0, 1] = 9
    assert view[1, 0] == 9


def test_the_monitor_sees_the_same(runs):
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        model = small_net()
        optimizer = nn.SGD(model.trainable_params(), 0.1)
        with numprobe.monitor(run, model, optimizer, summaries=summaries):
            optimizer(gradients_of(model))
    assert edges_of(runs[1]) == edges_of(runs[0]) != []
    assert numprobe.compare(*runs).verdict == "identical"


@pytest.mark.parametrize(
    ("target", "settings", "expected"),
    [
        ("CPU", {}, ["none", "none"]),
        ("GPU", {}, ["none", "tf32"]),
        ("Ascend", {}, ["none", "hf32"]),
        ("Ascend", {"matmul_allow_hf32": "1", "conv_allow_hf32": "0"}, ["hf32", "none"]),
        ("Ascend", {"precision_mode": "allow_fp32_to_bf16"}, ["bf16", "bf16"]),
    ],
)
def test_the_precision_that_a_device_chooses_is_stated(target, settings, expected):
    assert [*precisions(target, settings.get).values()] == expected
