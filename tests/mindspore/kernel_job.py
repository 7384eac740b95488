"""Trains in graph mode: ``EPSILON SHIFT [RUN OPTIONS]``. A negative shift leads to a NaN."""

import contextlib
import json
import sys

import mindspore as ms
import numpy as np
from mindspore import nn, ops

import numprobe

LONG_NAME = "a_name_that_is_too_long_for_a_file" * 8


class Net(nn.Cell):
    def __init__(self, epsilon, shift):
        super().__init__()
        self.first_layer = nn.Dense(8, 8)
        self.norm = nn.LayerNorm((8,), epsilon=epsilon)
        self.last = nn.SequentialCell()
        self.last.insert_child_to_cell(LONG_NAME, nn.Tanh())
        self.last.cell_list = list(self.last.cells())
        self.shift = shift

    def construct(self, x):
        x = self.norm(self.first_layer(x))
        return ops.log(self.last(x) + self.shift).mean()


ms.set_context(mode=ms.GRAPH_MODE)
ms.device_context.cpu.op_tuning.threads_num(1)
net = Net(*map(float, sys.argv[1:3]))
random = np.random.default_rng(0)
for parameter in net.trainable_params():
    parameter.set_data(ms.Tensor(random.normal(size=parameter.shape), ms.float32))
step = nn.TrainOneStepCell(net, nn.Adam(net.trainable_params(), 0.01))
recording = contextlib.nullcontext()
if len(sys.argv) > 3:
    recording = numprobe.record(sys.argv[3], level="kernel", **json.loads(sys.argv[4]))
with recording as run:
    for _ in range(3):
        print(step(ms.Tensor(random.normal(size=(4, 8)), ms.float32)))
        run and run.step()
step(ops.ones((4, 8))).asnumpy()
