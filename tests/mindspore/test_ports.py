"""A PyTorch golden run against its MindSpore port."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn

import numprobe
from command import calls_of
from ports import WIDTH, Cnn, Transformer, record, seeded, step_function


def compare_port(originals, path, model, mapping=None, **options):
    record(path, model, **options)
    return numprobe.compare(originals / type(model).__name__, path, mapping=mapping)


@pytest.mark.parametrize("level", ["operator", "module"])
@pytest.mark.parametrize("kind", [Transformer, Cnn])
def test_a_faithful_port_is_equivalent(originals, tmp_path, kind, level):
    result = compare_port(originals, tmp_path, seeded(kind()), level=level)
    assert result.verdict == "equivalent", result
    assert not any("counterpart" in note for note in result.notes), result
    assert result.coverage["compared"] > 4 * result.coverage["not_compared"] or level == "module"


def test_a_compiled_port_is_equivalent(originals, tmp_path):
    model = seeded(Transformer())
    result = compare_port(originals, tmp_path, model, step=ms.jit(step_function(model)))
    assert result.verdict == "equivalent", result


def test_adam_is_equivalent(originals, tmp_path):
    model = seeded(Transformer())
    record(tmp_path, model, step=step_function(model, nn.Adam(model.trainable_params(), 1e-3)))
    numprobe.assert_equivalent(originals / "Transformer with Adam", tmp_path)


def test_the_default_epsilon_is_named(originals, tmp_path):
    model = Transformer()
    model.blocks[1].norm2 = nn.LayerNorm((WIDTH,))
    culprit = compare_port(originals, tmp_path, seeded(model)).culprit
    assert (culprit.module, culprit.op) == ("blocks.1.norm2", "ms.LayerNorm")
    assert "epsilon is 1e-07 in the target and 1e-05 in the golden run" in culprit.reason
    assert "self.norm2(x)" in culprit.code


@pytest.mark.parametrize("level", ["operator", "module"])
def test_the_default_padding_is_named(originals, tmp_path, level):
    model = Cnn()
    model.conv2 = nn.Conv2d(8, 8, 3, has_bias=True)
    culprit = compare_port(originals, tmp_path, seeded(model), level=level).culprit
    assert (culprit.module, culprit.cause) == ("conv2", "shape")
    if level == "operator":
        assert culprit.op == "ms.Conv2D"
        assert "pad_mode is 'same' in the target and [0, 0] in the golden run" in culprit.reason


def test_padding_that_comes_to_the_same_is_equivalent(originals, tmp_path):
    model = Cnn()
    model.conv1 = nn.Conv2d(3, 8, 3)
    assert compare_port(originals, tmp_path, seeded(model)).verdict == "equivalent"


@pytest.mark.parametrize(
    ("kind", "name", "convert"),
    [
        (Transformer, "blocks.0.attention.out.weight", lambda weight: weight.T),
        (Transformer, "blocks.1.norm1.gamma", lambda weight: weight * 0 + 1),
        (Cnn, "mix.weight", lambda weight: weight.T),
        (Cnn, "conv2.weight", lambda weight: weight[:, :, ::-1]),
    ],
)
def test_a_misconverted_weight_is_named(originals, tmp_path, kind, name, convert):
    model = seeded(kind())
    weight = dict(model.parameters_and_names())[name]
    weight.set_data(ms.Tensor(convert(weight.asnumpy()).copy()))
    culprit = compare_port(originals, tmp_path, model).culprit
    assert (culprit.cause, culprit.parameter) == ("weight", name)
    assert culprit.module == name.rpartition(".")[0]


def test_the_default_gelu_is_named(originals, tmp_path):
    model = Transformer()
    model.blocks[0].mlp[1] = nn.GELU()
    culprit = compare_port(originals, tmp_path, seeded(model)).culprit
    assert culprit.module == "blocks.0.mlp.1"
    assert "approximate is 'tanh'" in culprit.reason


def test_another_learning_rate_is_named(originals, tmp_path):
    model = seeded(Cnn())
    step = step_function(model, nn.SGD(model.trainable_params(), 0.11, momentum=0.9))
    culprit = compare_port(originals, tmp_path, model, step=step).culprit
    assert (culprit.phase, culprit.op) == ("optimizer", "SGD.step")
    assert "lr is 0.11 in the target and 0.1 in" in culprit.reason


class Projection(nn.Cell):
    def __init__(self, dense):
        super().__init__()
        self.kernel, self.shift = dense.weight, dense.bias

    def construct(self, x):
        return x @ self.kernel.T + self.shift


def test_a_mapping_pairs_what_has_other_names(originals, tmp_path):
    model = seeded(Cnn())
    model.mix = Projection(model.mix)
    model.mix.kernel.set_data(model.mix.kernel * 1.5)
    mapping = tmp_path / "names.yaml"
    mapping.write_text("Projection: Linear\nmix.kernel: mix.weight\nmix.shift: mix.bias\n")
    result = compare_port(originals, tmp_path / "run", model, mapping)
    assert (result.culprit.cause, result.culprit.parameter) == ("weight", "mix.kernel")
    assert not result.notes


def stepping(model, treat=lambda gradients: gradients, scale=lambda loss: loss):
    optimizer, criterion = nn.SGD(model.trainable_params(), 0.1, 0.9), nn.CrossEntropyLoss()
    differentiate = ms.value_and_grad(
        lambda x, y: scale(criterion(model(x), y)), None, optimizer.parameters
    )

    def step(x, y):
        loss, gradients = differentiate(x, y)
        optimizer(treat(gradients))
        return loss

    return step


def test_clipping_that_only_the_port_does_is_named(originals, tmp_path):
    model = seeded(Transformer())
    step = stepping(model, lambda gradients: ms.ops.clip_by_global_norm(gradients, 0.01))
    culprit = compare_port(originals, tmp_path, model, step=step).culprit
    assert (culprit.phase, culprit.cause) == ("optimizer", "extra-work")
    assert "clip_by_global_norm" in culprit.code


def test_a_loss_scaler_is_divided_out(runs):
    plain, scaled, scaler = seeded(Cnn()), seeded(Cnn()), ms.amp.StaticLossScaler(1024.0)
    record(runs[0], plain, step=stepping(plain))
    record(runs[1], scaled, step=stepping(scaled, scaler.unscale, scaler.scale))
    numprobe.assert_equivalent(*runs)


class HalvedBackward(nn.Cell):
    def construct(self, x):
        return x * 1

    def bprop(self, x, out, gradient):
        return (gradient / 2,)


def test_a_wrong_backward_in_a_graph_is_found_against_pytorch(originals, tmp_path):
    model = seeded(Transformer())
    model.blocks[0].norm2 = nn.SequentialCell(model.blocks[0].norm2, HalvedBackward())
    result = compare_port(originals, tmp_path, model, step=ms.jit(step_function(model)))
    assert (result.verdict, result.culprit.phase) == ("diverged", "backward"), result


def test_another_momentum_of_batch_norm_shows_without_operators(runs):
    for path, momentum in zip(runs, (0.9, 0.1), strict=True):
        norm = nn.BatchNorm1d(3, momentum=momentum).set_train()
        with numprobe.record(path, norm, level="module") as run:
            for _ in range(2):
                norm(ms.ops.arange(12.0).reshape(4, 3))
                run.step()
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.step, culprit.parameter) == (0, "moving_mean")


def test_an_epsilon_that_is_subnormal_in_float16_is_rounding(runs):
    for path, dtype in zip(runs, (ms.float32, ms.float16), strict=True):
        x = ms.Tensor([0.3, 0.7, 1.9], dtype)
        with numprobe.record(path, framework="mindspore"):
            ms.ops.rsqrt(x + 1e-5)
    numprobe.assert_equivalent(*runs)


def test_the_scratch_memory_of_an_lstm_is_not_recorded(tmp_path):
    lstm = nn.LSTM(4, 4).set_train()
    with numprobe.record(tmp_path, lstm):
        lstm(ms.ops.ones((3, 2, 4)))
    assert [len(call["outputs"]) for call in calls_of(tmp_path, name="ms.LSTM")] == [3]


@pytest.mark.parametrize("rate", [1e-3, 1.2e-3, 5e-4])
def test_a_schedule_is_judged_by_its_updates(originals, tmp_path, rate):
    model = seeded(Transformer())
    record(
        tmp_path, model, step=step_function(model, nn.Adam(model.trainable_params(), [rate] * 2))
    )
    result = numprobe.compare(originals / "Transformer with Adam", tmp_path)
    assert result.verdict == ("equivalent" if rate == 1e-3 else "diverged"), result
    assert rate == 1e-3 or result.culprit.phase == "optimizer"


def test_statistics_that_a_graph_updates_are_compared(runs):
    class Normalised(nn.Cell):
        def __init__(self, momentum):
            super().__init__()
            self.norm = nn.BatchNorm1d(6, momentum=momentum)

        @ms.jit
        def construct(self, x):
            return self.norm(x)

    for path, momentum in zip(runs, (0.9, 0.99), strict=True):
        model = Normalised(momentum).set_train()
        with numprobe.record(path, model):
            model(ms.ops.arange(48.0).reshape(8, 6))
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.parameter) == ("norm", "norm.moving_mean")
    assert "at the end of the step" in culprit.reason


class Layers(nn.Cell):
    def __init__(self, pad_mode="same", momentum=0.9, approximate=False, epsilon=1e-5):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, pad_mode=pad_mode)
        self.batch = nn.BatchNorm2d(4, momentum=momentum)
        self.act = nn.GELU(approximate)
        self.norm = nn.LayerNorm((4,), epsilon=epsilon)

    def construct(self, x):
        return self.norm(self.act(self.batch(self.conv(x))).mean((2, 3)))


def record_layers(path, compiled, **settings):
    model = seeded(Layers(**settings)).set_train()
    image = ms.Tensor(np.random.default_rng(0).normal(1, 1, (4, 3, 6, 6)), ms.float32)

    def forward(x):
        return model(x)

    with numprobe.record(path, model):
        (ms.jit(forward) if compiled else model)(image)


@pytest.mark.parametrize("golden_is_compiled", [False, True])
@pytest.mark.parametrize(
    ("settings", "module", "words"),
    [
        ({"epsilon": 1e-3}, "norm", "epsilon is 0.001 in the target and 1e-05"),
        ({"epsilon": 9e-6}, "norm", "epsilon is 9e-06 in the target and 1e-05"),
        ({"approximate": True}, "act", "approximate is 'tanh' in the target"),
        ({"pad_mode": "valid"}, "conv", "pad_mode is [0, 0] in the target and 'same'"),
        ({"momentum": 0.1}, "batch", "was given momentum=0.1."),
    ],
)
def test_a_graph_names_the_attribute_that_differs(
    runs, golden_is_compiled, settings, module, words
):
    # In PyNative mode the exact GELU is a formula, which has no such argument.
    record_layers(runs[0], golden_is_compiled or module == "act")
    record_layers(runs[1], True, **settings)
    culprit = numprobe.compare(*runs).culprit
    assert culprit.module == module
    assert words in culprit.reason


def test_momentum_and_keep_prob_are_told_as_the_user_wrote_them(runs):
    record_layers(runs[0], False)
    record_layers(runs[1], False, momentum=0.1)
    assert "was given momentum=0.1. That is the share" in numprobe.compare(*runs).culprit.reason
    for path, cell in zip(runs, (nn.Dropout(p=0.1), nn.Dropout(keep_prob=0.1)), strict=True):
        with numprobe.record(path, cell.set_train(), overwrite=True):
            cell(ms.ops.ones((32, 32)))
    assert "keep_prob=0.1 is the share that stays" in numprobe.compare(*runs).culprit.reason
