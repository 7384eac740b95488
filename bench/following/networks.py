"""Healthy convolutional networks at full size, whose bfloat16 gradients are mostly noise."""

from __future__ import annotations

import copy
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from torch import nn

import numprobe
from bench.architectures.training import train

NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "ResNet-50": lambda: transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=100)
    ),
    "MobileNetV2": lambda: transformers.MobileNetV2ForImageClassification(
        transformers.MobileNetV2Config(num_labels=100)
    ),
}


def follow_healthy(name: str, folder: Path, pixels: int = 96) -> numprobe.Comparison:
    """Two steps in bfloat16 against float32, with dropout on and another seed for it."""
    torch.manual_seed(0)
    model = NETWORKS[name]().train()
    batches = [
        {"pixel_values": torch.randn(4, 3, pixels, pixels), "labels": torch.randint(100, (4,))}
        for _ in range(2)
    ]
    golden, target = folder / name / "golden", folder / name / "bfloat16"
    train(copy.deepcopy(model), batches, folder=golden, for_follow=True)
    train(model, batches, "bfloat16", folder=target, follow=golden)
    return numprobe.compare(golden, target)
