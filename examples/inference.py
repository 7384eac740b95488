"""A trainer sees whole sequences. An engine prefills 8 tokens, and decodes on from a cache."""

import torch

import numprobe
from tiny_lm import LENGTH, TinyLM, batch


class Cache:
    """The faulty one has room for only 12 tokens in one layer, and forgets the oldest."""

    def __init__(self, small_layer=None):
        self.entries, self.small_layer = {}, small_layer

    def extend(self, layer, k, v):
        if layer in self.entries:
            k, v = (torch.cat(pair, 2) for pair in zip(self.entries[layer], (k, v), strict=True))
        if layer is self.small_layer:
            k, v = k[:, :, -12:], v[:, :, -12:]
        self.entries[layer] = k, v
        return k, v


def serve(cache):
    model(ids[:, :8], 0, cache)
    for position in range(8, LENGTH):
        model(ids[:, position : position + 1], position, cache)


model, ids = TinyLM().eval(), batch(0)[:2]
with torch.no_grad():
    with numprobe.record("runs/trainer", model, tokens=True, overwrite=True):
        model(ids)
    with numprobe.record("runs/engine", model, tokens=True, overwrite=True):
        serve(Cache())
    with numprobe.record("runs/faulty-engine", model, tokens=True, overwrite=True):
        serve(Cache(model.blocks[1].attention))
