"""Dumps one step of a CNN. PyTorch's convolution pads, and MindSpore's is given a padded tensor."""

import json
import sys
from pathlib import Path

import numpy as np

framework, folder, task = sys.argv[1:]
chance = np.random.default_rng(0)
shapes = {"conv.weight": (4, 3, 3, 3), "conv.bias": (4,), "fc.weight": (5, 64), "fc.bias": (5,)}
weights = {name: chance.normal(0, 0.3, shape).astype("f") for name, shape in shapes.items()}
image, labels = chance.normal(size=(6, 3, 8, 8)).astype("f"), chance.integers(0, 5, 6)
config = Path(f"{folder}.json")
config.write_text(json.dumps({"task": task, "dump_path": folder, "level": "mix"}))

if framework == "pytorch":
    import torch
    from torch import nn

    from numprobe.msprobe.pytorch import PrecisionDebugger

    debugger = PrecisionDebugger(config)
    net = nn.Sequential()
    net.conv, net.act, net.pool = nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2, 2)
    net.flat, net.fc = nn.Flatten(), nn.Linear(64, 5)
    net.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    debugger.start(net)
    nn.functional.cross_entropy(net(torch.tensor(image)), torch.tensor(labels)).backward()
else:
    import mindspore as ms
    from mindspore import nn, ops

    if framework.endswith("fault"):
        correct = ops.cross_entropy

        def cross_entropy(scores, labels):
            return correct(scores * 1.1 - ops.stop_gradient(scores * 0.1), labels)

        ops.cross_entropy = cross_entropy

    from numprobe.msprobe.mindspore import PrecisionDebugger

    class Net(nn.Cell):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3, pad_mode="valid", has_bias=True)
            self.act, self.pool = nn.ReLU(), nn.AvgPool2d(2, 2)
            self.flat, self.fc = nn.Flatten(), nn.Dense(64, 5)

        def construct(self, x):
            return self.fc(self.flat(self.pool(self.act(self.conv(ops.pad(x, (1, 1, 1, 1)))))))

    debugger, net = PrecisionDebugger(config), Net()
    ms.load_param_into_net(net, {name: ms.Parameter(array) for name, array in weights.items()})
    step = ms.grad(lambda x, y: ops.cross_entropy(net(x), y), None, net.trainable_params())
    inputs = ms.Tensor(image), ms.Tensor(labels, ms.int32)
    debugger.start(net)
    step(*inputs)
debugger.stop()
debugger.step()
