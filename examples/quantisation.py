"""Rounds the weights of the linear layers to 8 bits, and by mistake those of one layer to 4."""

import torch

import numprobe
from tiny_lm import TinyLM, batch


def quantise(weight, bits):
    scale = weight.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
    weight.copy_((weight / scale).round() * scale)


model, ids = TinyLM().eval(), batch(0)
with torch.no_grad():
    with numprobe.record("runs/float32", model, overwrite=True):
        model(ids)
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            quantise(layer.weight, 4 if name == "blocks.2.up" else 8)
    with numprobe.record("runs/quantised", model, overwrite=True):
        model(ids)
