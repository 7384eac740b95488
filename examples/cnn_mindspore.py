"""The port of cnn_pytorch.py. Its argument is the momentum of the batch norm."""

import sys

import mindspore
import numpy
from mindspore import nn

import numprobe


class Net(nn.Cell):
    def __init__(self, momentum):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, pad_mode="valid")
        self.norm = nn.BatchNorm2d(8, momentum=momentum)
        self.act = nn.ReLU()
        self.head = nn.Dense(8, 4)

    def construct(self, images):
        features = self.conv(images)
        features = self.norm(features)
        return self.head(self.act(features).mean((2, 3)))


model, start = Net(float(sys.argv[1])).set_train(), numpy.load("start.npz")
for weight in model.trainable_params():
    name = weight.name.replace("gamma", "weight").replace("beta", "bias")
    weight.set_data(mindspore.Tensor(start[name]))
images = mindspore.Tensor(start["images"])
labels = mindspore.Tensor(start["labels"], mindspore.int32)
criterion = nn.CrossEntropyLoss()
step = mindspore.value_and_grad(lambda x, y: criterion(model(x), y), None, model.trainable_params())

with numprobe.record("runs/mindspore", model, overwrite=True):
    step(images, labels)
