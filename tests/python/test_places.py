"""The culprit is the line that its user has to change, and the reason says what happened."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import numprobe
from toys import alter_output, batch, loss_of, train, transformer


def culprit_of(runs, change=lambda model: None, golden_loss=loss_of, loss=loss_of, **options):
    train(runs[0], transformer(), loss=golden_loss, **options)
    model = transformer()
    change(model)
    train(runs[1], model, loss=loss, **options)
    return numprobe.compare(*runs).culprit


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "path", ["embed", "blocks.1.norm", "blocks.1.up", "blocks.1.act", "blocks.2.attention.out"]
)
def test_a_detach_is_named_where_the_gradient_stops(runs, path, dtype):
    culprit = culprit_of(
        runs, lambda model: alter_output(model.to(dtype).get_submodule(path), torch.Tensor.detach)
    )
    assert (culprit.phase, culprit.module) == ("backward", path)
    assert "In the target the gradient stops here" in culprit.reason


def test_a_detach_in_the_golden_run_is_named_too(runs):
    golden = transformer()
    alter_output(golden.blocks[1].up, torch.Tensor.detach)
    culprit = numprobe.compare(train(runs[0], golden), train(runs[1], transformer())).culprit
    assert culprit.module == "blocks.1.up"
    assert "In the golden run the gradient stops here" in culprit.reason


def test_a_broadcast_is_named_and_not_the_mean_after_it(runs):
    def fit(model, tokens):
        return functional.mse_loss(model(tokens)[..., 0].flatten(), tokens.flatten() / 50)

    def misfit(model, tokens):
        errors = model(tokens)[..., :1].flatten(0, 1) - tokens.flatten() / 50
        squares = errors.square()
        return squares.mean()

    culprit = culprit_of(runs, golden_loss=fit, loss=misfit)
    assert (culprit.op, culprit.code[:6]) == ("aten.sub", "errors")
    assert "shape [48, 48]" in culprit.reason


def test_work_that_cannot_be_told_apart_gets_a_range_of_lines(runs):
    class Quick(nn.Module):
        def forward(self, x):
            gate = x * 1.702
            gate = gate.sigmoid()
            return x * gate

    culprit = culprit_of(runs, lambda model: setattr(model.blocks[1], "act", Quick()))
    line = Quick.forward.__code__.co_firstlineno
    assert f"anywhere in test_places.py:{line + 1}-{line + 3}" in culprit.reason


def test_a_write_to_a_parameter_is_named_where_it_is_written(runs):
    def clamping_loss(model, tokens):
        model.blocks[2].up.weight.data.clamp_(-0.1, 0.1)
        return loss_of(model, tokens)

    culprit = culprit_of(runs, loss=clamping_loss)
    assert (culprit.op, culprit.parameter) == ("aten.clamp_", "blocks.2.up.weight")
    assert "clamp_" in culprit.code


def test_other_batches_are_called_so(runs):
    other = batch(7)
    culprit = culprit_of(runs, loss=lambda model, _: loss_of(model, other))
    assert culprit.phase == "input"
    assert culprit.reason.startswith("The batches differ")


def test_weights_that_only_one_run_ties_are_called_so(runs):
    golden, target = transformer(), transformer()
    golden.head.weight = golden.embed.weight
    target.head.weight.data.copy_(target.embed.weight)
    culprit = numprobe.compare(train(runs[0], golden), train(runs[1], target)).culprit
    assert "is tied to" in culprit.reason
    assert "only in the golden run" in culprit.reason


def test_a_missing_term_of_the_loss_is_called_so(runs):
    def with_penalty(model, tokens):
        return loss_of(model, tokens) + 0.01 * model.head.weight.square().sum()

    culprit = culprit_of(runs, golden_loss=with_penalty)
    assert culprit.reason.startswith("A term of the loss is missing in the target.")


def test_work_that_both_runs_do_is_not_called_one_run_s(runs):
    def scale_twice(model):
        alter_output(model.blocks[1].up, lambda y: y.neg().exp())

    golden = transformer()
    alter_output(golden.blocks[1].up, torch.exp)
    scale_twice(target := transformer())
    culprit = numprobe.compare(train(runs[0], golden), train(runs[1], target)).culprit
    assert culprit.reason.startswith("Only the target does aten.neg on")


def test_a_pad_is_named_and_not_the_convolution_after_it(runs):
    class Ported(nn.Conv2d):
        def forward(self, x):
            return functional.conv2d(functional.pad(x, (0, 1, 0, 1)), self.weight, self.bias, 2)

    for path, kind in zip(runs, (nn.Conv2d, Ported), strict=True):
        torch.manual_seed(0)
        model, images = kind(3, 8, 3, stride=2, padding=1), torch.randn(2, 3, 16, 16)
        with numprobe.record(path, model):
            model(images)
    assert numprobe.compare(*runs).culprit.op == "aten.constant_pad_nd"
