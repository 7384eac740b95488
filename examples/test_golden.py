"""A regression test for a model's numbers. NORM_EPS stands for an edit to the model."""

import os

from tiny_lm import TinyLM, batch, loss_of


def test_one_training_step(golden_trace):
    model, ids = TinyLM(), batch(0)
    model.blocks[1].norm2.eps = float(os.environ.get("NORM_EPS", 1e-5))
    with golden_trace(model):
        loss_of(model(ids), ids).backward()
