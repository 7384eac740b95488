"""Compiled code stays compiled, and is compared at its boundary."""

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

import numprobe
from command import calls_of

X = torch.linspace(-2, 2, 64).reshape(8, 8)


def network():
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(8, 8), nn.GELU()) for _ in range(2))
    return nn.Sequential(*blocks)


def record(path, model):
    with numprobe.record(path, model) as run:
        for _ in range(2):
            model.zero_grad()
            output = model(X)
            output.square().sum().backward()
            run.step()
    return output


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def test_a_compiled_model_stays_one_graph_and_matches_eager(runs):
    record(runs[0], network())
    model = torch.compile(network(), fullgraph=True)
    output = record(runs[1], model)
    assert counters["stats"]["unique_graphs"] == 1
    assert torch.equal(output, model(X))
    assert [call["phase"] for call in calls_of(runs[1], kind="region")] == ["forward", "backward"]
    assert not calls_of(runs[1], name="aten.addmm")

    result = numprobe.assert_equivalent(*runs)
    assert "The operators and modules inside were not seen" in result.notes[0]
    assert result.coverage["not_compared"] == 0


@pytest.mark.parametrize("compiled_is_golden", [False, True])
def test_a_fault_in_a_compiled_block_is_blamed_on_that_block(runs, compiled_is_golden):
    eager, compiled = network(), network()
    for block in compiled:
        block.compile()
    (eager if compiled_is_golden else compiled)[1].register_forward_hook(
        lambda *call: call[2] * 1.01
    )
    for path, model in zip(
        runs, (compiled, eager) if compiled_is_golden else (eager, compiled), strict=True
    ):
        record(path, model)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.phase, culprit.module) == ("forward", "1")


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_other_backends_show_their_operators(runs, backend):
    record(runs[0], network())
    record(runs[1], torch.compile(network(), backend=backend))
    assert counters["stats"]["unique_graphs"] == 1
    assert len(calls_of(runs[1], name="aten.gelu")) == 2
    numprobe.assert_equivalent(*runs)
