"""Small models, and a training loop that records them."""

import contextlib
import math

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import numprobe

VOCABULARY = 50


class Attention(nn.Module):
    fused = False

    def __init__(self, width):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
            scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
            mixed = scores.masked_fill(future, -math.inf).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = Attention(width)
        self.up = nn.Linear(width, 2 * width)
        self.act = nn.GELU()
        self.drop = nn.Dropout(dropout)
        self.down = nn.Linear(2 * width, width)

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        return x + self.down(self.drop(self.act(self.up(x))))


class Transformer(nn.Module):
    #: Keyword arguments for `checkpoint`, if the blocks are recomputed.
    checkpointing = None

    def __init__(self, width=32, layers=3, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, width)
        self.blocks = nn.ModuleList(Block(width, dropout) for _ in range(layers))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = checkpoint(block, x, **self.checkpointing) if self.checkpointing else block(x)
        return self.head(x)


def transformer(seed=0, **options):
    torch.manual_seed(seed)
    return Transformer(**options)


def batch(seed=0, rows=4):
    return torch.randint(VOCABULARY, (rows, 12), generator=torch.Generator().manual_seed(seed))


def loss_of(model, tokens):
    return functional.cross_entropy(model(tokens).float().flatten(0, 1), tokens.roll(1).flatten())


def train(
    path,
    model,
    *,
    count=1,
    optimizer=None,
    loss=loss_of,
    before_update=lambda: None,
    around=contextlib.nullcontext,
    **options,
):
    """Record `count` steps. `options` go to `numprobe.record`."""
    batches = [batch(step) for step in range(count)]
    with numprobe.record(path, model, **options) as run:
        for tokens in batches:
            model.zero_grad()
            with around():
                value = loss(model, tokens)
            value.backward()
            before_update()
            if optimizer is not None:
                optimizer.step()
            run.step()
    return path


def alter_output(module, change):
    module.register_forward_hook(lambda _module, _args, output: change(output))


class Assorted(nn.Module):
    """Calls each operator that faulty_kernels.py replaces, on a branch of its own."""

    def __init__(self):
        super().__init__()
        self.fc, self.act, self.gate = nn.Linear(64, 64), nn.GELU(), nn.SiLU()

    def forward(self, x):
        x = self.fc(x)
        x.detach().mul(200).softmax(-1)
        parts = self.act(x), self.gate(x), x.sigmoid(), x.cos(), x.mT.cos().mT, x.cumsum(-1)
        return sum(parts).mean() + (x @ x.mT).mean()


def record_assorted(path, dtype, **options):
    torch.manual_seed(0)
    model = Assorted().to(dtype)
    with numprobe.record(path, model, **options):
        model(torch.randn(2, 32, 64, dtype=dtype) * 3).backward()
    return path
