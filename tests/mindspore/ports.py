"""A transformer and a CNN in MindSpore: ports of those in originals.py."""

import mindspore as ms
import numpy as np
from mindspore import nn, ops

import numprobe

VOCABULARY, WIDTH, HEADS, LENGTH = 50, 32, 4, 8


class Attention(nn.Cell):
    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Dense(width, 3 * width)
        self.out = nn.Dense(width, width)

    def construct(self, x, *, mask):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, length, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        scores = ops.matmul(q, k.swapaxes(-1, -2)) / (width // HEADS) ** 0.5
        weights = ops.softmax(scores.masked_fill(mask, -1e4), -1)
        mixed = ops.matmul(weights, v).swapaxes(1, 2).reshape(batch, length, width)
        return self.out(mixed), weights


class Block(nn.Cell):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm1 = nn.LayerNorm((width,), epsilon=1e-5)
        self.attention = Attention(width)
        self.norm2 = nn.LayerNorm((width,), epsilon=1e-5)
        self.mlp = nn.SequentialCell(
            nn.Dense(width, 4 * width), nn.GELU(approximate=False), nn.Dense(4 * width, width)
        )
        self.dropout = nn.Dropout(p=dropout)

    def construct(self, x, mask):
        x = x + self.attention(self.norm1(x), mask=mask)[0]
        return x + self.dropout(self.mlp(self.norm2(x)))


class Transformer(nn.Cell):
    def __init__(self, layers=2, width=WIDTH, length=LENGTH, vocabulary=VOCABULARY, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.position = ms.Parameter(ops.zeros((length, width)))
        self.blocks = nn.CellList([Block(width, dropout) for _ in range(layers)])
        self.norm = nn.LayerNorm((width,), epsilon=1e-5)
        self.head = nn.Dense(width, vocabulary, has_bias=False)
        self.mask = ms.Tensor(np.triu(np.ones((length, length), bool), 1))

    def construct(self, tokens):
        x = self.embedding(tokens) + self.position
        for block in self.blocks:
            x = block(x, self.mask)
        logits = self.head(self.norm(x))
        return logits.reshape(-1, logits.shape[-1])


class Cnn(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, pad_mode="pad", padding=1)
        self.norm = nn.BatchNorm2d(8)
        self.relu = nn.ReLU()
        self.pool = nn.MaxPool2d(2, 2)
        self.conv2 = nn.Conv2d(8, 8, 3, pad_mode="valid", has_bias=True)
        self.mix = nn.Dense(8, 8)
        self.head = nn.Dense(8, 5)

    def construct(self, images):
        x = self.pool(self.relu(self.norm(self.conv1(images))))
        x = self.relu(self.conv2(x)).mean((2, 3))
        return self.head(ops.tanh(self.mix(x)))


def seeded(model, seed=0):
    """The model in training mode, with the weights that originals.py gives the same model."""
    random = np.random.default_rng(seed)
    for parameter in model.trainable_params():
        values = random.normal(0, 0.2, parameter.shape)
        parameter.set_data(ms.Tensor(values + parameter.name.endswith("gamma"), parameter.dtype))
    return model.set_train()


def batch_for(model, step):
    random = np.random.default_rng(100 + step)
    if isinstance(model, Cnn):
        x, y = random.normal(size=(4, 3, 12, 12)).astype("float32"), random.integers(0, 5, 4)
    else:
        x, y = random.integers(0, VOCABULARY, (2, LENGTH)), random.integers(0, VOCABULARY, 16)
    return ms.Tensor(x), ms.Tensor(y, ms.int32)


def step_function(model, optimizer=None):
    optimizer = optimizer or nn.SGD(model.trainable_params(), 0.1, momentum=0.9)
    criterion = nn.CrossEntropyLoss()

    def forward(x, y):
        return criterion(model(x).float(), y)

    differentiate = ms.value_and_grad(forward, None, optimizer.parameters)

    def step(x, y):
        loss, gradients = differentiate(x, y)
        optimizer(gradients)
        return loss

    return step


def train(model, run=None, steps=2, step=None):
    """Returns the bits of the losses and of the trained weights."""
    step = step or step_function(model)
    losses = []
    for number in range(steps):
        losses.append(step(*batch_for(model, number)))
        if run is not None:
            run.step()
    return [tensor.asnumpy().tobytes() for tensor in (*losses, *model.get_parameters())]


def record(path, model, count=2, step=None, **options):
    with numprobe.record(path, model, **options) as run:
        return train(model, run, count, step)
