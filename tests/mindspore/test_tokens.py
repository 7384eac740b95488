"""Rows of tokens on MindSpore."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn

import numprobe
from ports import seeded

IDS = np.random.default_rng(0).integers(3, 40, (4, 7)).astype(np.int32)


def language_model(approximate=False):
    layers = nn.Embedding(40, 24), nn.Dense(24, 40), nn.GELU(approximate), nn.Dense(40, 24)
    return seeded(nn.SequentialCell(*layers))


def infer(path, model, parts, **options):
    with numprobe.record(path, model, tokens=True, overwrite=True, **options):
        for ids in np.split(IDS if parts == 1 else IDS[::-1].copy(), parts):
            model(ms.Tensor(ids))


def expect_answers(runs, **options):
    infer(runs[0], language_model(), 1)
    infer(runs[1], language_model(), 2, **options)
    result = numprobe.compare(*runs)
    assert (result.verdict, result.tokens["compared"]) == ("equivalent", 28), result
    infer(runs[1], language_model(approximate=True), 2, **options)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.token["sequence"]) == ("2", 0)


@pytest.mark.parametrize("summaries", ["auto", "operators"])
@pytest.mark.parametrize("level", ["operator", "module"])
def test_other_batches_compare(runs, level, summaries):
    expect_answers(runs, level=level, summaries=summaries)


@pytest.mark.usefixtures("graph_mode")
def test_other_batches_compare_in_graph_mode(runs):
    expect_answers(runs)


@pytest.mark.parametrize("level", ["operator", "module"])
def test_a_loss_that_weighs_sequences_otherwise_is_blamed(runs, level):
    def train(path, weights):
        model = language_model()

        def loss(ids, weight):
            return (model(ids).square().sum((1, 2)) * weight).sum()

        with numprobe.record(path, model, tokens=True, overwrite=True, level=level):
            for ids, weight in zip(np.split(IDS, len(weights)), weights, strict=True):
                ms.grad(loss, None, model.trainable_params())(ms.Tensor(ids), weight)

    train(runs[0], [1.0])
    train(runs[1], [1.0, 1.0, 1.5, 1.0])
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.cause, culprit.token) == ("batching", {"sequence": 2, "position": 0})
