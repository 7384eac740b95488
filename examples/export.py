"""Records one model three ways. A setting changes before it is compiled and exported."""

import logging
import warnings

import torch

import numprobe
from tiny_lm import TinyLM, batch

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
model, ids = TinyLM().eval(), batch(0)
with torch.no_grad():
    with numprobe.record("runs/eager", model, overwrite=True):
        model(ids)

    model.blocks[2].act.approximate = "tanh"

    with numprobe.record("runs/compiled", model, compiled="modules", overwrite=True):
        torch.compile(model)(ids)

    torch.onnx.export(model, (ids,), "model.onnx", input_names=["input_ids"], verbose=False)
    numprobe.onnx.record("runs/onnx", "model.onnx", {"input_ids": ids}, overwrite=True)
