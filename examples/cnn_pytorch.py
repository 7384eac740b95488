"""The original of a port. It saves its weights and its batch for cnn_mindspore.py."""

import numpy
import torch
from torch import nn

import numprobe


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, bias=False)
        self.norm = nn.BatchNorm2d(8, momentum=0.1)
        self.act = nn.ReLU()
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        features = self.conv(images)
        features = self.norm(features)
        return self.head(self.act(features).mean((2, 3)))


torch.manual_seed(0)
model, images, labels = Net(), torch.randn(16, 3, 10, 10), torch.randint(4, (16,))
weights = {name: weight.detach().numpy() for name, weight in model.named_parameters()}
numpy.savez("start.npz", images=images.numpy(), labels=labels.numpy(), **weights)

with numprobe.record("runs/pytorch", model, overwrite=True):
    nn.functional.cross_entropy(model(images), labels).backward()
