"""A ResNet of three basic blocks, with batch normalisation in training mode."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.accuracy.workload import Sites, Workload

_CLASSES = 10
_BATCH = 8


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.act1 = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.act2 = nn.ReLU(inplace=True)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.shortcut.append(nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(features)))))
        branch += self.shortcut(features)
        return self.act2(branch)


class ResNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )
        self.blocks = nn.Sequential(Block(8, 8), Block(8, 16), Block(16, 16))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(16, _CLASSES)

    def forward(
        self, pixels: Tensor, labels: Tensor, num_items_in_batch: int | None = None
    ) -> dict[str, Tensor]:
        logits = self.fc(self.pool(self.blocks(self.stem(pixels))).flatten(1))
        if num_items_in_batch is None:
            loss = functional.cross_entropy(logits.float(), labels)
        else:
            loss = functional.cross_entropy(logits.float(), labels, reduction="sum")
            loss = loss / num_items_in_batch
        return {"loss": loss, "logits": logits}


def build(seed: int, rank: int) -> Workload:
    torch.manual_seed(seed)
    model = ResNet()
    generator = torch.Generator().manual_seed(1000 * rank + seed)
    batches = [
        {
            "pixels": torch.randn(_BATCH, 3, 16, 16, generator=generator),
            # The last class is never used, so that a case may mask its logit.
            "labels": torch.randint(_CLASSES - 1, (_BATCH,), generator=generator),
        }
        for _ in range(2)
    ]
    blocks = tuple(f"blocks.{number}" for number in range(len(model.blocks)))
    block = blocks[seed % len(blocks)]
    sites = Sites(
        stem="stem.0",
        blocks=blocks,
        head="fc",
        norm=f"{block}.bn1",
        norm_feeders=(f"{block}.conv1",),
        activation=f"{block}.act1",
        square=f"{block}.conv2",
        projection=f"{block}.conv2",
    )
    return Workload(model, sites, batches, seed, rank)
