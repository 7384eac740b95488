"""Records a model whose weights torchao has quantised. It runs in torchao's own environment."""

import sys

import torch
from torchao.quantization import Int8WeightOnlyConfig, quantize_

import numprobe
from toys import batch, transformer

model, tokens = transformer().eval(), batch()
quantize_(model.blocks, Int8WeightOnlyConfig())
for path, golden in ((sys.argv[2], None), (sys.argv[3], sys.argv[1])):
    with torch.no_grad(), numprobe.record(path, model, follow=golden):
        model(tokens)
