"""Kernels that write outside the dispatcher, as those of Triton and of C++ extensions do."""

import ctypes

import numpy
import pytest
import torch
from torch import nn

import numprobe

WAYS = ["auto", "operators"]


def memory_of(tensor, address):
    return numpy.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(address))


def triton_scale(tensor, factor):
    memory_of(tensor, tensor.data_ptr())[:] *= numpy.float32(factor)


def extension_scale(tensor, factor):
    """Nothing in Python shows that it takes the address."""
    memory_of(tensor, tensor.untyped_storage().data_ptr())[:] *= numpy.float32(factor)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor, backward_factor):
        context.factor = backward_factor
        extension_scale(x, factor)
        return x.mT

    @staticmethod
    def backward(context, gradient):
        gradient = gradient.mT.contiguous()
        extension_scale(gradient, context.factor)
        return gradient, None, None


scale = Scale.apply  # Bound before any recording.


class Layer(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.first, self.work = nn.Linear(32, 32), work

    def forward(self, x):
        return self.work(self.first(x))


def record(path, work, summaries, trains=True, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), Layer(work), nn.Linear(32, 8))
    x = torch.randn(20, 32)
    with numprobe.record(path, model, summaries=summaries, overwrite=True, **options):
        with torch.set_grad_enabled(trains):
            loss = model(x).square().mean()
        if trains:
            loss.backward()
    return path


@pytest.mark.parametrize("summaries", WAYS)
def test_a_function_that_writes_in_place_passes_or_is_named(runs, summaries):
    record(runs[0], lambda x: (x * 3).tanh(), "auto")
    for factors, name in (((3, 3), None), ((3.1, 3), "Scale"), ((3, 3.1), "ScaleBackward")):
        record(runs[1], lambda x, factors=factors: scale(x, *factors).mT.tanh(), summaries)
        result = numprobe.compare(*runs)
        if name is None:
            assert result.verdict in ("identical", "equivalent"), result
        else:
            assert (result.culprit.op, result.culprit.module) == (name, "1"), result
            assert "scale(x" in str(result) or name != "Scale"


@pytest.mark.parametrize("summaries", WAYS)
@pytest.mark.parametrize("place", ["before an operator", "last"])
def test_a_kernel_in_a_module_passes_or_is_blamed_on_it(runs, summaries, place):
    def work(x, factor):
        (extension_scale if place == "last" else triton_scale)(x, factor)
        return x if place == "last" else x.tanh()

    record(runs[0], lambda x: x * 3 if place == "last" else (x * 3).tanh(), "auto", False)
    record(runs[1], lambda x: work(x, 3), summaries, False)
    # A device tells too late, so the recording only counts it.
    reread = (summaries, place) == ("operators", "last")
    if reread:
        assert "record with reread" in " ".join(numprobe.compare(*runs).notes)
        assert numprobe.compare(runs[1], runs[1]).verdict == "incomparable"
        record(runs[1], lambda x: work(x, 3), summaries, False, reread=True)
    assert numprobe.compare(*runs).verdict in ("identical", "equivalent")
    record(runs[1], lambda x: work(x, 3.1), summaries, False, reread=reread)
    assert numprobe.compare(*runs).culprit.module == "1"


@pytest.mark.parametrize("summaries", WAYS)
def test_a_kernel_that_only_reads_hides_nothing(runs, summaries):
    def work(x, factor):
        x.data_ptr()
        return x * factor

    record(runs[0], lambda x: work(x, 2), summaries)
    record(runs[1], lambda x: work(x, 2.001), summaries)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.op, culprit.cause) == ("aten.mul", "argument")


def test_a_nan_from_a_function_s_own_kernel_is_traced_to_it(tmp_path):
    record(tmp_path, lambda x: scale(x, float("nan"), 1).mT, "auto")
    assert numprobe.find_nan(tmp_path).culprit.op == "Scale"


@pytest.mark.parametrize("summaries", WAYS)
@pytest.mark.parametrize("what", ["buffer", "weight"])
def test_state_that_a_kernel_writes_last_is_compared(runs, summaries, what):
    def record_write(path, write):
        torch.manual_seed(0)
        model = nn.Linear(8, 8)
        model.register_buffer("buffer", torch.randn(8))
        with numprobe.record(path, model, summaries=summaries, overwrite=True):
            model(model.buffer).sum().backward()
            write(getattr(model, what).detach())

    record_write(runs[0], lambda x: triton_scale(x, 2))
    for factor, verdict in ((2, "identical"), (3, "diverged")):
        record_write(runs[1], lambda x, factor=factor: triton_scale(x, factor))
        assert numprobe.compare(*runs).verdict == verdict
    for golden, target in (
        (lambda x: x.mul_(2), lambda x: triton_scale(x, 2)),
        (id, torch.Tensor.data_ptr),
    ):
        record_write(runs[0], golden)
        record_write(runs[1], lambda x, target=target: target(x))
        assert (result := numprobe.compare(*runs)).verdict in ("identical", "equivalent"), result


@pytest.mark.parametrize("summaries", WAYS)
@pytest.mark.parametrize("make", [torch.empty_like, torch.clone])
def test_a_last_result_that_a_kernel_writes_is_never_passed_unread(tmp_path, summaries, make):
    for writes, verdict in ((False, "identical"), (True, "incomparable")):
        with numprobe.record(tmp_path, summaries=summaries, overwrite=True):
            x = torch.ones(9).exp()
            source = x.numpy()
            if writes:
                result = make(x)
                result.numpy()[:] = 2 * source
        assert numprobe.compare(tmp_path, tmp_path).verdict == verdict
