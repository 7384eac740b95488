"""Trains a model that is written for PyTorch on MindTorch. Its argument is an epsilon."""

import sys

import mindspore
import numpy as np
from mindspore.ops.operations import _inner_ops


class Generator:
    """MindTorch makes this operator as MindSpore 2.7 took it, for weights that are set below."""

    def set_device(self, device):
        return self

    def add_prim_attr(self, name, value):
        pass

    def __call__(self, command, state):
        return (*state[:2], None)


if hasattr(mindspore, "MsDispatchMode"):
    _inner_ops.Generator = Generator

import mindtorch as torch  # noqa: E402
from mindtorch import nn  # noqa: E402


class Norm(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + float(sys.argv[1]))


class Descent(torch.optim.Optimizer):
    """MindTorch's own optimizers need Ascend."""

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.assign_value(parameter - group["lr"] * parameter.grad)


model = nn.Sequential(nn.Linear(4, 8), Norm(), nn.Tanh(), nn.Linear(8, 2))
random = np.random.default_rng(0)
for parameter in model.parameters():
    parameter.assign_value(mindspore.Tensor(random.normal(size=parameter.shape), mindspore.float32))
optimizer = Descent(model.parameters(), {"lr": 0.1})
differentiate = torch.autograd.value_and_grad(lambda x: model(x).sum(), list(model.parameters()))
for _ in range(2):
    for parameter in model.parameters():
        parameter.grad = None
    loss = differentiate(torch.tensor(random.normal(size=(3, 4)).astype("float32")))
    optimizer.step()
    print(loss.item())
