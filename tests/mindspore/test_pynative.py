"""Recording, comparing and searching runs in PyNative mode."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint, nn, ops

import numprobe
from command import calls_of, numprobe_command, shown
from numprobe.mindspore import RecordCallback, save, save_grad
from ports import Cnn, Transformer, batch_for, record, seeded, step_function, train
from processes import python, python_outputs


def matrix(seed=0, shape=(6, 6)):
    return ms.Tensor(np.random.default_rng(seed).normal(size=shape), ms.float32)


@pytest.mark.parametrize("level", ["operator", "module"])
@pytest.mark.parametrize("kind", [Transformer, Cnn])
def test_recording_changes_no_bit(runs, kind, level):
    plain = train(seeded(kind()))
    for path in runs:
        assert record(path, seeded(kind()), level=level) == plain
    result = numprobe.compare(*runs)
    assert result.verdict == "identical", result
    assert not result.notes
    assert result.coverage["not_compared"] == 0


def test_dropout_draws_the_same_masks(tmp_path):
    # MindSpore seeds each kernel once per process, so the two runs need a process each.
    script = (
        "import contextlib, hashlib, sys, mindspore as ms, numprobe, ports\n"
        "ms.set_seed(3)\n"
        "model = ports.seeded(ports.Transformer(1, dropout=0.3))\n"
        "with numprobe.record(sys.argv[1]) if sys.argv[1] else contextlib.nullcontext():\n"
        "    print(hashlib.md5(b''.join(ports.train(model))).hexdigest())\n"
    )
    plain, recorded = python_outputs(["-c", script, ""], ["-c", script, tmp_path])
    assert plain == recorded
    assert "random" in calls_of(tmp_path, name="ms.Dropout")[0]["flags"]


EXPRESSIONS = {
    "ops": (lambda x, y: ops.log_softmax(ops.cat([x, y]), 0), "ms.LogSoftmax"),
    "tensor": (lambda x, y: (x @ y).abs().sqrt()[1:, ::2] - 1, "ms.Sqrt"),
    "mint": (lambda x, y: mint.where(x > y, mint.sin(x), mint.mul(x, y)), "ms.Sin"),
    "functional": (
        lambda x, y: mint.nn.functional.silu(mint.nn.functional.linear(x, y)),
        "ms.Dense",
    ),
    "primitive": (lambda x, y: ops.BiasAdd()(ops.MatMul(True)(x, y), y[0]), "ms.BiasAdd"),
    "indices": (lambda x, y: x[y.argmax(1)] * y.topk(2)[0].sum() + x[x > 0].sum(), "ms.Index"),
    "parts": (lambda x, y: ops.stack(ops.split(x.T, 3, 1)).reshape(6, 6).half() + y, "ms.Split"),
    "assignment": (lambda x, y: assigned(x * 2, y), "ms.setitem"),
}


def assigned(x, y):
    x[0] = y[1]
    x[:, 2] = 7
    x += y
    return x.mul_(y)


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_every_interface_is_seen_and_joined(runs, name):
    function, operator = EXPRESSIONS[name]

    def work(x, y):
        value, gradients = ms.value_and_grad(lambda *a: function(*a).sum(), (0, 1))(x, y)
        return [t.asnumpy().tobytes() for t in (function(x, y), value, *gradients)]

    x, y = matrix(0), matrix(1)
    with numprobe.record(runs[0]):
        recorded = work(x, y)
    assert recorded == work(x, y)
    calls = calls_of(runs[0])
    assert operator in {call["name"] for call in calls}
    assert any(call["name"].startswith("ms.Grad_") for call in calls)
    # A difference in the input can be followed through all of it, so nothing else is blamed.
    with numprobe.record(runs[1]):
        work(x * (1 + 2**-23), y)
    assert numprobe.compare(*runs).verdict == "equivalent", numprobe.compare(*runs)


def test_cells_have_their_paths_arguments_and_results(tmp_path):
    first, second = seeded(Transformer(1)), seeded(Cnn())
    with numprobe.record(tmp_path, [first, second]):
        first(batch_for(first, 0)[0])
        second(batch_for(second, 0)[0])
    (attention,) = calls_of(tmp_path, name="Attention")
    assert attention["module"] == "0.blocks.0.attention"
    assert [slot["name"] for slot in attention["inputs"]] == ["args[0]", "mask"]
    assert [slot["name"] for slot in attention["outputs"]] == ["out[0]", "out[1]"]
    assert [
        call["name"] for call in calls_of(tmp_path, module="1.norm", kind="buffer", phase="forward")
    ] == [
        "moving_mean",
        "moving_variance",
    ]


@pytest.mark.parametrize("level", ["operator", "module"])
@pytest.mark.parametrize("kind", [Transformer, Cnn])
def test_half_precision_is_rounding(runs, kind, level):
    record(runs[0], seeded(kind()), level=level)
    model = seeded(kind())
    for _, cell in model.cells_and_names():
        if isinstance(cell, nn.Dense | nn.Conv2d):
            cell.to_float(ms.float16)
    record(runs[1], model, level=level)
    numprobe.assert_equivalent(*runs)


class Squash(nn.Cell):
    def __init__(self, slope=1.0):
        super().__init__()
        self.slope = slope

    def construct(self, x):
        return ops.tanh(x)

    def bprop(self, x, out, dout):
        return (dout * (1 - out * out) * self.slope,)


@pytest.mark.parametrize("level", ["operator", "module"])
def test_a_wrong_backward_is_named(runs, level):
    for path, slope in zip(runs, (1.0, 1.1), strict=True):
        model = Transformer()
        model.blocks[0].mlp[1] = Squash(slope)
        record(path, seeded(model), level=level)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.phase) == ("blocks.0.mlp.1", "backward")


def test_recomputation_is_the_same_work(runs):
    record(runs[0], seeded(Transformer()))
    model, plain = seeded(Transformer()), seeded(Transformer())
    model.blocks[0].recompute()
    plain.blocks[0].recompute()
    assert record(runs[1], model) == train(plain)
    assert any("recomputed" in call["flags"] for call in calls_of(runs[1], name="ms.LayerNorm"))
    numprobe.assert_equivalent(*runs)


@pytest.mark.parametrize(
    "optimizer",
    [nn.Adam, nn.AdamWeightDecay, lambda p, lr: ms.experimental.optim.SGD(p, lr, momentum=0.9)],
)
def test_an_optimizer_is_judged_by_its_updates(runs, optimizer):
    for path, rate in zip(runs, (0.01, 0.02), strict=True):
        model = seeded(Cnn())
        record(path, model, 1, step_function(model, optimizer(model.trainable_params(), rate)))
    assert len(calls_of(runs[0], kind="update")) == len(model.trainable_params())
    culprit = numprobe.compare(*runs).culprit
    assert culprit.phase == "optimizer"
    assert "lr is 0.02 in the target and 0.01" in culprit.reason


class Root(nn.Cell):
    def construct(self, x):
        return ops.sqrt(ops.relu(x) * x)


def test_a_nan_born_in_backward_is_traced_to_its_line(tmp_path):
    model = Transformer()
    model.blocks[1].mlp[1] = Root()
    record(tmp_path, seeded(model), 1)
    culprit = numprobe.find_nan(tmp_path).culprit
    assert (culprit.module, culprit.op, culprit.phase) == (
        "blocks.1.mlp.1",
        "ms.Grad_Sqrt",
        "backward",
    )
    assert "ops.sqrt" in culprit.code


def test_selection_and_kept_tensors(tmp_path):
    record(tmp_path, seeded(Transformer()), 3, steps=1, include="blocks.1.mlp", tensors="MatMul")
    assert shown(tmp_path)["steps"] == [1]
    operators = calls_of(tmp_path, kind="operator")
    assert {call["module"].rpartition(".")[0] for call in operators} == {"blocks.1.mlp"}
    assert numprobe.compare(tmp_path, tmp_path).coverage["tensors_exact"] > 0


def test_saved_values_and_their_gradients(tmp_path):
    def function(x):
        save("parts", {"first": x[0], "rest": [x[1]]})
        return (save_grad("double", x * 2) * 3).sum()

    assert function(matrix()) is not None  # Without a recording they do nothing.
    with numprobe.record(tmp_path, level="module"):
        ms.grad(function)(matrix())
    saved = calls_of(tmp_path, kind="saved")
    assert [(call["name"], call["phase"]) for call in saved] == [
        ("parts", "forward"),
        ("double", "forward"),
        ("double", "backward"),
    ]
    assert saved[2]["outputs"][0]["mean"] == 3


def test_an_error_in_the_model_is_the_users_own(tmp_path):
    model = seeded(Cnn())
    with pytest.raises((ValueError, RuntimeError)), numprobe.record(tmp_path, model):
        model(matrix(shape=(2, 5, 12, 12))).asnumpy()
    assert "failed" in calls_of(tmp_path, name="Cnn")[0]["flags"]


def model_and_data():
    network = seeded(Cnn())
    optimizer = nn.SGD(network.trainable_params(), 0.1, momentum=0.9)
    batches = [[t.asnumpy() for t in batch_for(network, step)] for step in range(2)]
    data = ms.dataset.GeneratorDataset(batches, ["x", "y"], shuffle=False)
    return ms.Model(network, nn.CrossEntropyLoss(), optimizer), data


@pytest.mark.parametrize("compiled", [False, True])
def test_the_callback_records_model_train(runs, request, compiled):
    record(runs[0], seeded(Cnn()))
    if compiled:
        request.getfixturevalue("graph_mode")
    model, data = model_and_data()
    model.train(1, data, callbacks=[RecordCallback(runs[1])])
    assert shown(runs[1])["steps"] == [0, 1]
    assert calls_of(runs[1], kind="update", module="conv1")
    numprobe.assert_equivalent(*runs)


def test_run_records_a_script_unchanged(runs):
    script = "import ports; ports.train(ports.seeded(ports.Transformer(1)), steps=3)"
    done = numprobe_command("run", "-o", runs[1], "--steps", "0-1", "--", *python("-c", script))
    assert done.returncode == 0, done.stderr
    record(runs[0], seeded(Transformer(1)))
    assert numprobe.assert_equivalent(*runs).coverage["steps"] == 2
