"""Monitors and checkpoints of MindSpore."""

import json

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn
from safetensors.numpy import save_file

import numprobe
from command import calls_of, shown
from numprobe.msprobe.mindspore import PrecisionDebugger
from ports import Cnn, seeded, step_function, train


def watched(path, compiled=False, change=lambda model: None, count=3, **options):
    model = seeded(Cnn())
    change(model)
    optimizer = nn.Momentum(model.trainable_params(), 0.1, 0.9)
    step = step_function(model, optimizer)
    with numprobe.monitor(path, model, optimizer, **options):
        return train(model, steps=count, step=ms.jit(step) if compiled else step)


def test_a_graph_shows_what_pynative_mode_does(runs):
    model = seeded(Cnn())
    plain = train(
        model, steps=3, step=step_function(model, nn.Momentum(model.trainable_params(), 0.1, 0.9))
    )
    assert watched(runs[0], watch="all") == plain
    watched(runs[1], compiled=True, watch="all")
    for run in runs:
        seen = {(call["name"], call["module"]) for call in calls_of(run, "--step", 2)}
        assert seen >= {
            ("activation", "mix:output"),
            ("activation_gradient", "mix:input"),
            ("gradient", "norm.gamma"),
            ("moment", "mix.weight:moments"),
            ("weight", "conv1.weight"),
        }
        health = numprobe.alerts(run)
        assert (health.verdict, health.notes) == ("healthy", []), health
    assert calls_of(runs[0], name="unreduced_gradient")
    assert numprobe.assert_equivalent(*runs).coverage["not_compared"] == 0


@pytest.mark.parametrize("compiled", [False, True])
def test_an_alert_switches_recording_on(tmp_path, compiled):
    def freeze(model):
        model.mix.bias.requires_grad = False

    watched(tmp_path, compiled, freeze, 4, record_on_alert=1)
    assert numprobe.alerts(tmp_path).culprit.parameter == "mix.bias"
    assert (shown(tmp_path / "recording1")["steps"], shown(tmp_path)["steps"]) == ([1], [0, 2, 3])


def test_the_gradient_probe_takes_the_optimizer(tmp_path):
    model = seeded(Cnn())
    optimizer = nn.SGD(model.trainable_params())
    (tmp_path / "c.json").write_text(json.dumps({"task": "grad_probe", "dump_path": str(tmp_path)}))
    try:
        PrecisionDebugger(tmp_path / "c.json").monitor(optimizer)
        train(model, step=step_function(model, optimizer))
    finally:
        PrecisionDebugger._session.close()
        PrecisionDebugger._session = None
    assert np.load(tmp_path / "rank0/step1/mix.weight.npy").shape == (8, 8)


def test_checkpoints_compare_with_those_of_pytorch(tmp_path, monkeypatch):
    model = seeded(Cnn())
    words = {
        "gamma": "weight",
        "beta": "bias",
        "moving_mean": "running_mean",
        "moving_variance": "running_var",
    }
    state = {"norm.num_batches_tracked": np.array([0])}
    for name, parameter in model.parameters_and_names():
        module, last = name.split(".")
        state[f"{module}.{words.get(last, last)}"] = parameter.asnumpy()
    save_file(state, tmp_path / "torch.safetensors")
    ms.save_checkpoint(
        model, str(tmp_path / "a.ckpt"), append_dict={"epoch": 3, "note": "text"}, crc_check=True
    )
    # MindSpore cuts tensors of over 512 MB.
    monkeypatch.setattr(ms.train.serialization, "SLICE_SIZE", 1)
    ms.save_checkpoint(model, str(tmp_path / "cut.ckpt"))
    assert (tmp_path / "cut.ckpt").read_bytes().count(b"conv2.weight") > 1
    halves = [{"name": p.name, "data": p.astype(ms.bfloat16)} for p in model.get_parameters()]
    ms.save_checkpoint(halves, str(tmp_path / "half.ckpt"))
    for name, verdict in (("a", "identical"), ("cut", "identical"), ("half", "equivalent")):
        result = numprobe.compare(tmp_path / "torch.safetensors", tmp_path / f"{name}.ckpt")
        assert (result.verdict, result.coverage["compared"]) == (verdict, len(state) - 1), result


def test_a_pack_holds_the_first_weights(tmp_path):
    for seed in (0, 1):
        model = seeded(Cnn(), seed)
        numprobe.pack_configuration(tmp_path / f"{seed}.zip", model, batches=1)
        train(model, steps=1)
    result = numprobe.compare_configurations(tmp_path / "0.zip", tmp_path / "1.zip")
    assert {difference["section"] for difference in result.configuration} == {"weight"}
