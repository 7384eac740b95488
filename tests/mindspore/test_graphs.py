"""jit functions, graph mode, and the cells inside compiled graphs."""

import contextlib

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

import numprobe
from command import calls_of, shown
from numprobe.mindspore import save, save_grad
from numprobe.mindspore.graph import sinks
from ports import Cnn, Transformer, batch_for, record, seeded, step_function, train


def matrix():
    return ms.Tensor(np.random.default_rng(0).normal(size=(6, 6)), ms.float32)


def train_cell(model):
    optimizer = nn.SGD(model.trainable_params(), 0.1, momentum=0.9)
    return nn.TrainOneStepCell(nn.WithLossCell(model, nn.CrossEntropyLoss()), optimizer)


@pytest.mark.parametrize("kind", [lambda: Transformer(1), Cnn])
def test_cells_in_a_graph_match_those_in_pynative_mode(runs, request, kind):
    record(runs[0], seeded(kind()), level="module")
    request.getfixturevalue("graph_mode")
    model, plain = seeded(kind()), seeded(kind())
    assert record(runs[1], model, step=train_cell(model)) == train(plain, step=train_cell(plain))
    assert not any("construct" in vars(cell) for _, cell in model.cells_and_names())

    def cells(run, phase):
        return sorted(
            call["name"]
            for call in calls_of(run, kind="module", phase=phase)
            if call["name"] != "Identity"
        )

    assert cells(runs[1], "forward") == cells(runs[0], "forward")
    assert cells(runs[1], "backward") == cells(runs[0], "backward")
    result = numprobe.compare(*runs, calls=True)
    assert result.verdict in ("identical", "equivalent"), result
    assert {call["phase"] for call in result.calls} == {"forward", "backward", "optimizer"}


def test_a_fault_in_a_graph_is_blamed_on_its_cell_and_line(runs):
    for path, approximate in zip(runs, (False, True), strict=True):
        model = Transformer(1)
        model.blocks[0].mlp[1] = nn.GELU(approximate)
        record(path, seeded(model), 1, ms.jit(step_function(model)))
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.phase) == ("blocks.0.mlp.1", "forward")
    assert "self.mlp(" in culprit.code


class Leak(nn.Cell):
    def construct(self, x):
        return x

    def bprop(self, x, out, dout):
        return (dout * 1.5,)


class Compiled(nn.Cell):
    """Calls one cell on two branches, whose gradients may come in either order."""

    def __init__(self, last):
        super().__init__()
        self.dense, self.tanh, self.last = nn.Dense(8, 8), nn.Tanh(), last

    @ms.jit
    def construct(self, x):
        return self.last(self.tanh(self.dense(x)) * 3 + self.tanh(x))


def mixed_model(last):
    model = Cnn()
    model.mix = Compiled(last)
    return seeded(model)


@pytest.mark.parametrize("level", ["operator", "module"])
def test_a_model_that_mixes_both_modes(runs, tmp_path, monkeypatch, level):
    assert record(runs[0], mixed_model(nn.SequentialCell(nn.Identity())), level=level) == train(
        mixed_model(nn.SequentialCell(nn.Identity()))
    )
    record(runs[1], mixed_model(nn.SequentialCell(Leak())), level=level)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.phase) == ("mix.last", "backward")
    monkeypatch.setenv("MS_JIT", "0")
    record(tmp_path / "eager", mixed_model(nn.SequentialCell(nn.Identity())), level=level)
    numprobe.assert_equivalent(tmp_path / "eager", runs[0])


def test_a_jit_function_is_judged_at_its_boundary_with_its_gradient(runs):
    for path, power in zip(runs, (2, 3), strict=True):

        @ms.jit
        def activation(x):
            return ops.tanh(x) ** power  # noqa: B023

        with numprobe.record(path):
            ms.grad(lambda x: (activation(x * 2) + 1).sum())(matrix())
    (backward,) = calls_of(runs[0], name="jit.Grad_activation")
    assert backward["inputs"][0]["mean"] == 1
    expected = ms.grad(lambda x: (ops.tanh(x) ** 2).sum())(matrix() * 2).mean().item()
    assert backward["outputs"][0]["mean"] == pytest.approx(expected, rel=1e-4)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.op, culprit.phase) == ("jit.activation", "forward")
    assert "activation(x * 2)" in culprit.code


def saving_function(x):
    save("parts", (x[0], x[1].astype(ms.bfloat16)))
    return (save_grad("double", x * 2) * 3).sum()


def test_save_and_save_grad_inside_a_graph(runs):
    compiled = ms.jit(ms.grad(saving_function))
    before = compiled(matrix())
    with numprobe.record(runs[0], level="module"):
        ms.grad(saving_function)(matrix())
    with numprobe.record(runs[1]):
        assert (compiled(matrix()) == before).all()
    result = numprobe.compare(*runs)
    assert (result.verdict, result.coverage["tensors_exact"]) == ("identical", 4), result


def test_a_graph_is_recorded_in_chosen_steps_and_again_later(runs):
    model = seeded(Cnn())
    step = ms.jit(step_function(model))
    step(*batch_for(model, 0))
    for path in runs:
        record(path, model, 3, step, steps=1)
        assert shown(path)["steps"] == [1]
        assert len(calls_of(path, kind="update")) == len(model.trainable_params())


def test_dropout_in_a_graph_keeps_its_stream(tmp_path):
    def masks(path, warm):
        dropout = nn.Dropout(p=0.5).set_train()
        dropout.dropout = ops.Dropout(0.5, Seed0=1, Seed1=2)
        draw = ms.jit(function_of(dropout))
        drawn = [draw(matrix())] if warm else []
        with numprobe.record(path, steps=1) if path else contextlib.nullcontext() as run:
            for _ in range(3 - warm):
                drawn.append(draw(matrix()))
                run and run.step()
        return [mask.asnumpy().tobytes() for mask in (*drawn, draw(matrix()))]

    plain = masks(None, False)
    assert len(set(plain)) == 4
    assert masks(tmp_path / "cold", False) == masks(tmp_path / "warm", True) == plain
    assert calls_of(tmp_path / "cold", name="Dropout")
    assert "compiled before the recording began" in " ".join(shown(tmp_path / "warm")["notes"])


class Noisy(nn.Cell):
    def construct(self, x):
        return self.sample(x)

    def sample(self, x):
        return x + ops.standard_normal(x.shape)


def test_any_draw_in_a_graph_keeps_its_stream(tmp_path):
    def draws(path):
        ms.set_seed(1)
        draw, drawn = ms.jit(function_of(Noisy())), []
        with numprobe.record(path, steps=1) if path else contextlib.nullcontext() as run:
            for _ in range(3):
                drawn.append(draw(matrix()).asnumpy().tobytes())
                run and run.step()
        return [*drawn, draw(matrix()).asnumpy().tobytes()]

    assert draws(tmp_path) == draws(None)
    assert calls_of(tmp_path, name="Noisy")


class Choosing(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(6, 6), nn.Dense(6, 6)

    def construct(self, x):
        hidden = self.first(x)
        hidden += x
        return self.second(hidden) if hidden.abs().sum() > 0 else self.first(hidden)


def test_a_graph_with_branches_and_writes_keeps_its_forward_taps(runs):
    model = Choosing()
    gradients = ms.grad(function_of(model), None, model.trainable_params())
    for path, function in zip(runs, (gradients, ms.jit(gradients)), strict=True):
        with numprobe.record(path, model):
            function(matrix())
    assert calls_of(runs[1], module="second", kind="module")
    assert "gradients were not recorded" in " ".join(shown(runs[1])["notes"])
    numprobe.assert_equivalent(*runs)


class Writing(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer = nn.Dense(6, 6)

    def construct(self, x):
        hidden = self.layer(x)
        hidden += x
        return hidden[0] * 2


def test_gradients_are_tapped_in_and_after_a_graph_that_writes_in_place_and_takes_a_view(tmp_path):
    for model in (Writing(), nn.SequentialCell(nn.Dense(6, 6))):
        gradients = ms.grad(function_of(model), None, model.trainable_params())
        with numprobe.record(tmp_path, model, overwrite=True):
            ms.jit(gradients)(matrix())
        assert shown(tmp_path)["notes"] == []
        assert calls_of(tmp_path, name="Dense", phase="backward")


def test_bytecode_capture_is_counted_as_not_recorded(tmp_path):
    model = nn.Dense(6, 6)
    with numprobe.record(tmp_path, model):
        captured = ms.jit(function_of(model), capture_mode="bytecode")(matrix())
        assert (captured == model(matrix())).all()
    assert len(calls_of(tmp_path, name="Dense")) == 1
    assert "capture mode 'bytecode'" in " ".join(shown(tmp_path)["notes"])


def function_of(cell):
    def call(x):
        return cell(x)

    return call


def test_mixed_precision_in_a_graph_is_unchanged(tmp_path, graph_mode):
    def half():
        model = seeded(Cnn())
        model.mix.to_float(ms.float16)
        model.head.to_float(ms.float32)
        return model

    model, plain = half(), half()
    assert record(tmp_path, model, step=train_cell(model)) == train(plain, step=train_cell(plain))


def test_files_bring_values_and_gradients_in_order():
    """Ascend's way out of a graph. On a CPU its operators run in PyNative mode only."""
    sink = sinks.FileSink(lambda site, array: array.mean())

    def function(x):
        for site in (10, 2):
            sink.emit(sink.address_of(site, False), x)
            x = sink.watch(sink.address_of(site, True), x) * 2
        return x.sum()

    ms.grad(function)(ops.ones(3))
    events = [(event.site, event.value, event.is_gradient) for event in sink.drain()]
    assert events == [(10, 1, False), (2, 2, False), (2, 2, True), (10, 4, True)]
