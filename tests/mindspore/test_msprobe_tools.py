"""msprobe's smaller tools on MindSpore."""

import csv
import importlib
import json
import sys

import mindspore
import numpy
import pytest
from mindspore import nn
from numprobe.msprobe.core.monitor_v2.trainer import TrainerMonitorV2

import msprobe_names
from numprobe.msprobe import aliases
from numprobe.msprobe.core import SingleSave
from numprobe.msprobe.feature_formulas import of_attention
from numprobe.msprobe.mindspore import TrainerMon, save, save_grad, step

X = numpy.linspace(-1, 1, 12, dtype="float32").reshape(3, 4)


def test_every_import_works_under_both_names(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    aliases.install()
    for prefix in ("", "numprobe."):
        names = {}
        exec(msprobe_names.program_importing(prefix, of_mindspore=True), names)
        assert names["save"] is save
    for path in (path for path in aliases.OFFERED if path.startswith("mindspore")):
        assert importlib.import_module(f"msprobe.{path}").__all__


class Saving(nn.Cell):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def construct(self, x):
        save(self.folder, "x", x)
        hidden = save_grad(self.folder, "hidden", x * 2)
        save(self.folder, "many", {"a": [hidden, None, x.sum()], "b": x > 0})
        return (hidden * hidden).sum()


def saved_steps(folder):
    steps = sorted(folder.iterdir(), key=lambda path: int(path.name.removeprefix("step")))
    files = [[*one.glob("rank0/*.npy")] for one in steps]
    found = [{file.name.rpartition("_")[0]: numpy.load(file) for file in own} for own in files]
    assert [*map(len, found)] == [*map(len, files)]
    return found


@pytest.mark.parametrize("mode", ["eager", "jit", "graph"])
def test_save_and_save_grad_write_each_step(tmp_path, mode):
    mindspore.set_context(mode=mindspore.GRAPH_MODE if mode == "graph" else mindspore.PYNATIVE_MODE)
    try:
        net = Saving(str(tmp_path / "转储 dump"))
        gradient_of = mindspore.jit(mindspore.grad(net)) if mode == "jit" else mindspore.grad(net)
        for factor in (1, 3):
            gradient = gradient_of(mindspore.Tensor(X * factor))
            numpy.testing.assert_allclose(gradient.asnumpy(), 8 * X * factor, rtol=1e-6)
            step()
        net(mindspore.Tensor(X))
        step()
    finally:
        mindspore.set_context(mode=mindspore.PYNATIVE_MODE)
    first, second, forward_only = saved_steps(tmp_path / "转储 dump")
    for found, x in ((first, X), (second, X * 3)):
        expected = {"x_float32": x, "hidden_grad_float32": 4 * x, "many.a.0_float32": 2 * x}
        expected |= {"many.a.2_float32": x.sum(), "many.b_bool": x > 0}
        assert found.keys() == expected.keys()
        for name, array in expected.items():
            numpy.testing.assert_allclose(found[name], array, atol=1e-6)
            assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape)
    assert forward_only.keys() == first.keys() - {"hidden_grad_float32"}


def test_bfloat16_is_saved_as_float32(tmp_path):
    x = mindspore.Tensor([1.5, -2.0], mindspore.bfloat16)
    save(str(tmp_path), "x", x)
    mindspore.grad(lambda x: save_grad(str(tmp_path), "x", x).float().square().sum())(x)
    step()
    (found,) = saved_steps(tmp_path)
    assert {name: array.tolist() for name, array in found.items()} == {
        "x_float32": [1.5, -2],
        "x_grad_float32": [3, -4],
    }
    with pytest.raises(TypeError, match="save takes tensors"):
        save(str(tmp_path), "text", "no tensor")


def test_single_save(tmp_path, monkeypatch):
    monkeypatch.setattr(SingleSave, "_folder", None)
    SingleSave(tmp_path, fmk="mindspore").save({"x": mindspore.Tensor(X).T})
    folder = tmp_path / "data/x/step0/rank0/micro_step0"
    numpy.testing.assert_array_equal(numpy.load(folder / "x.npy"), X.T)
    assert json.loads((folder / "x.json").read_text())["data"]["max"] == 1


def dense_step():
    net = nn.SequentialCell(nn.Dense(4, 2))
    optimizer = nn.Adam(net.trainable_params())
    gradients = mindspore.grad(lambda x: net(x).sum(), None, optimizer.parameters)
    return net, optimizer, lambda: optimizer(gradients(mindspore.Tensor(X)))


def rows_of(folder, pattern):
    (path,) = folder.glob(pattern)
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_second_monitor(tmp_path):
    sections = {name: {"enabled": True} for name in ("module", "weight_grad", "optimizer", "param")}
    config = {"output_dir": str(tmp_path), "monitors": sections}
    (tmp_path / "v2.json").write_text(json.dumps(config))
    net, optimizer, train = dense_step()
    monitor = TrainerMonitorV2(tmp_path / "v2.json", fr="mindspore")
    monitor.start(model=net, optimizer=optimizer, grad_acc_steps=1)
    for _ in range(2):
        train()
        monitor.step()
    monitor.stop()
    assert len([*tmp_path.glob("rank_0/*.csv")]) == 8
    rows = rows_of(tmp_path, "rank_0/weight_grad_step1-1.csv")
    biases = {row["scope"]: float(row["max"]) for row in rows if row["module_name"] == "0.bias"}
    assert biases == {"unreduced": 3, "reduced": 3}


def test_a_monitor_measures_features(tmp_path, monkeypatch):
    monkeypatch.setenv("MONITOR_OUTPUT_DIR", str(tmp_path))
    hooks = {"linear_hook": [], "moe_router_logit_hook": ["0:0"], "moe_router_weight_hook": ["0:0"]}
    config = {"recording_l2_features": True, "l2_targets": hooks}
    (tmp_path / "config.json").write_text(json.dumps(config))
    net, optimizer, train = dense_step()
    weight = net[0].weight.asnumpy().copy()
    monitor = TrainerMon(tmp_path / "config.json")
    monitor.set_monitor(net.set_train(), optimizer)
    train()
    monitor.close()
    (row,) = rows_of(tmp_path, "*/linear_hook_0-0.csv")
    assert float(row["kernel_norm"]) == pytest.approx(numpy.linalg.norm(weight, 2), rel=0.02)
    for kind in ("logit", "weight"):
        assert len(rows_of(tmp_path, f"*/moe_router_{kind}_hook_0-0.csv")) == 1
    # Equal scores: a row has the entropy log(n), and the largest share 1 / n.
    figures = of_attention(mindspore.ops.zeros((2, 4)), mindspore.ops.zeros((2, 4)))
    assert figures == pytest.approx({"entropy": numpy.log(2) / 2, "softmax_max": 0.75}, rel=1e-4)


def test_a_monitor_is_changed_and_asked_while_it_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("MONITOR_OUTPUT_DIR", str(tmp_path))
    config = {"wg_distribution": True, "print_struct": True}
    (tmp_path / "v1.json").write_text(json.dumps(config))
    net, optimizer, train = dense_step()
    monitor = TrainerMon(tmp_path / "v1.json")
    monitor.set_monitor(net, optimizer)
    train()
    monitor.ops = ["max"]
    monitor.reload_xy(xy_distribution=True)
    train()
    reduced, _ = monitor.generate_wgrad_metrics()
    monitor.close()
    assert reduced["0:0.bias/rank0/grad_reduced"] == {"max": 3}
    assert rows_of(tmp_path, "*/actv_1-1.csv")[0]["max"] == "1.0"
    structure = json.loads((tmp_path / "module_struct/rank0/module_struct.json").read_text())
    assert structure["0:0"]["output"]["tensor"] == "size=(3, 2), dtype=Float32"
