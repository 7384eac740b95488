"""Weights that one run fuses, stacks, transposes or folds."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

import numprobe

WIDTH, INNER, EXPERTS = 32, 48, 3
IDS = torch.randint(50, (3, 10), generator=torch.Generator().manual_seed(0))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(WIDTH, INNER), nn.Linear(WIDTH, INNER)
        self.down = nn.Linear(INNER, WIDTH, bias=False)

    def forward(self, x):
        return self.down(self.gate(x).sigmoid() * self.up(x))


class Columns(nn.Module):
    """A linear layer that keeps its weight the other way round."""

    def __init__(self, weight, bias):
        super().__init__()
        self.weight, self.bias = nn.Parameter(weight.T.contiguous()), nn.Parameter(bias)

    def forward(self, x):
        return x @ self.weight + self.bias


class Fused(nn.Module):
    def __init__(self, plain, is_swapped, is_transposed):
        super().__init__()
        parts = [plain.up, plain.gate] if is_swapped else [plain.gate, plain.up]
        weight, bias = (
            torch.cat([getattr(part, name).data for part in parts]) for name in ("weight", "bias")
        )
        self.both = nn.Linear(WIDTH, 2 * INNER)
        self.both.load_state_dict({"weight": weight, "bias": bias})
        self.both = Columns(weight, bias) if is_transposed else self.both
        self.down = plain.down

    def forward(self, x):
        gate, up = self.both(x).chunk(2, -1)
        return self.down(gate.sigmoid() * up)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Linear(WIDTH, WIDTH + 8, bias=False) for _ in range(EXPERTS)
        )

    def forward(self, x):
        return sum((i + 1) * expert(x)[..., :WIDTH] for i, expert in enumerate(self.experts))


class Stacked(nn.Module):
    def __init__(self, plain, is_swapped, is_transposed):
        super().__init__()
        weights = torch.stack([expert.weight.data for expert in plain.experts])
        weights = weights.flip(0) if is_swapped else weights
        self.weights = nn.Parameter(weights.mT.contiguous() if is_transposed else weights)
        self.is_transposed = is_transposed

    def forward(self, x):
        weights = self.weights if self.is_transposed else self.weights.mT
        return sum((i + 1) * (x @ weight)[..., :WIDTH] for i, weight in enumerate(weights))


class Layer(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.norm, self.ffn = nn.LayerNorm(WIDTH), kind()

    def forward(self, x):
        return x + self.ffn(self.norm(x))


def model_of(kind, packed=None, swapped=(), is_transposed=False):
    torch.manual_seed(0)
    layers = [Layer(kind) for _ in range(3)]
    model = nn.Sequential(nn.Embedding(50, WIDTH), *layers, nn.Linear(WIDTH, 50))
    for number, layer in enumerate(layers if packed else [], 1):
        layer.ffn = packed(layer.ffn, number in swapped, is_transposed)
    return model


def train(path, model, parts=1):
    with numprobe.record(path, model, tokens=True, overwrite=True):
        for ids in IDS.chunk(parts):
            model(ids).square().sum().backward()


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(("kind", "packed"), [(Gated, Fused), (Experts, Stacked)])
def test_packed_weights_and_their_gradients_pair(runs, kind, packed, is_transposed, parts):
    train(runs[0], model_of(kind))
    train(runs[1], model_of(kind, packed, is_transposed=is_transposed), parts)
    for pair in (runs, runs[::-1]):
        result = numprobe.compare(*pair)
        assert (result.verdict in ("identical", "equivalent"), result.notes) == (True, []), result


@pytest.mark.parametrize("swapped", [(2,), (1, 2, 3)])
@pytest.mark.parametrize(
    ("kind", "packed", "is_transposed", "name"),
    [
        (Gated, Fused, False, "both.weight"),
        (Gated, Fused, True, "both.weight"),
        (Experts, Stacked, False, "weights"),
        (Experts, Stacked, True, "weights"),
    ],
)
def test_a_packing_mistake_is_blamed_on_the_weight(
    runs, kind, packed, is_transposed, name, swapped
):
    train(runs[0], model_of(kind))
    train(runs[1], model_of(kind, packed, swapped, is_transposed))
    result = numprobe.compare(*runs)
    assert (result.culprit.cause, result.culprit.parameter) == (
        "weight",
        f"{swapped[0]}.ffn.{name}",
    ), result


def test_a_gradient_of_a_fused_weight_with_the_right_norm_does_not_pass(runs):
    train(runs[0], model_of(Gated))
    model = model_of(Gated, Fused)
    model[2].ffn.both.weight.register_hook(lambda gradient: gradient.roll(INNER, 0))
    train(runs[1], model)
    result = numprobe.compare(*runs)
    assert result.verdict != "equivalent"
    assert "2.ffn.both.weight" in str(result)


def convolutions():
    torch.manual_seed(0)
    layers = [
        nn.Sequential(nn.Conv2d(8, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        for _ in range(3)
    ]
    for _, norm, _ in layers:
        for tensor in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            tensor.uniform_(0.5, 1.5)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize("mistake", [None, "mean", "no fold"])
def test_a_folded_batch_norm_compares_with_the_pair(runs, mistake):
    plain = convolutions()
    folded = copy.deepcopy(plain)
    if mistake == "mean":
        folded[1][1].running_mean.zero_()
    for number, layer in enumerate(folded):
        if (mistake, number) != ("no fold", 1):
            layer[0] = fuse_conv_bn_eval(layer[0], layer[1])
        layer[1] = nn.Identity()
    x = torch.randn(2, 8, 12, 12)
    for path, model in zip(runs, (plain, folded), strict=True):
        with torch.no_grad(), numprobe.record(path, model):
            model(x)
    for pair in (runs, runs[::-1]):
        result = numprobe.compare(*pair)
        assert result.verdict == ("diverged" if mistake else "equivalent"), result
        assert mistake is None or result.culprit.module.startswith("1."), result
