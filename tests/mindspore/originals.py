"""Records a transformer and a CNN in PyTorch, into the folder that is its argument.

Given a second, it follows that run with the transformer. It runs in PyTorch's own environment.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import numprobe

VOCABULARY, WIDTH, HEADS, LENGTH = 50, 32, 4, 8


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, *, mask):
        q, k, v = self.qkv(x).reshape(len(x), LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-1, -2) / (WIDTH // HEADS) ** 0.5
        weights = scores.masked_fill(mask, -1e4).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).reshape(x.shape)), weights


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.norm2 = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, mask):
        x = x + self.attention(self.norm1(x), mask=mask)[0]
        return x + self.dropout(self.mlp(self.norm2(x)))


class Transformer(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.position = nn.Parameter(torch.zeros(LENGTH, WIDTH))
        self.blocks = nn.ModuleList([Block(dropout), Block(dropout)])
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.mask = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.position
        for block in self.blocks:
            x = block(x, self.mask)
        return self.head(self.norm(x)).flatten(0, 1)

    @staticmethod
    def batch(random):
        return random.integers(0, VOCABULARY, (2, LENGTH)), random.integers(0, VOCABULARY, 16)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 8, 3)
        self.mix = nn.Linear(8, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, images):
        x = nn.functional.max_pool2d(self.norm(self.conv1(images)).relu(), 2)
        return self.head(self.mix(self.conv2(x).relu().mean((2, 3))).tanh())

    @staticmethod
    def batch(random):
        return random.normal(size=(4, 3, 12, 12)).astype("float32"), random.integers(0, 5, 4)


def record(path, model, adam=False, **options):
    random = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        is_gain = "norm" in name and name.endswith("weight")
        parameter.data = torch.tensor(random.normal(0, 0.2, parameter.shape) + is_gain).float()
    weights = model.parameters()
    optimizer = torch.optim.Adam(weights, 1e-3) if adam else torch.optim.SGD(weights, 0.1, 0.9)
    with numprobe.record(path, model, **options) as run:
        for step in range(2):
            x, y = map(torch.tensor, model.batch(np.random.default_rng(100 + step)))
            optimizer.zero_grad()
            nn.CrossEntropyLoss()(model(x), y).backward()
            optimizer.step()
            run.step()


def record_all(folder):
    record(folder / "Transformer for following", Transformer(), for_follow=True)
    record(folder / "Transformer with dropout", Transformer(0.25), for_follow=True)
    record(folder / "Cnn for following", Cnn(), tensors=True)
    record(folder / "Transformer", Transformer())
    record(folder / "Transformer with Adam", Transformer(), adam=True)
    record(folder / "Cnn", Cnn())


if __name__ == "__main__":
    if len(sys.argv) > 2:
        record(sys.argv[1], Transformer(0.25), follow=sys.argv[2])
    else:
        record_all(Path(sys.argv[1]))
