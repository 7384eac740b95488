"""Ranks the layers of a quantised SmolLM2, against quantising one at a time."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from torch import Tensor, nn

import numprobe

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEXT = (
    "The river rises in the hills to the north, and reaches the sea after 240 kilometres. In 1893 "
    "a flood took the old bridge, and the town built another of stone, which still stands."
)
_TOP = 20


class Agreement(NamedTuple):
    #: Spearman's, over all layers.
    correlation: float
    #: How many of the most harmful layers are among as many at the top of the ranking.
    shared: int
    top: int
    #: With one layer in 4 bits: its place in the ranking, from 1.
    place_of_coarse: int


class QuantisedLinear(nn.Module):
    """With a scale for each row in 8 bits, or one for the whole weight in fewer."""

    def __init__(self, linear: nn.Linear, bits: int = 8) -> None:
        super().__init__()
        sizes = linear.weight.detach().abs()
        scale = (sizes.amax(1, keepdim=True) if bits == 8 else sizes.max()) / (2 ** (bits - 1) - 1)
        self.register_buffer("steps", (linear.weight.detach() / scale).round().to(torch.int8))
        self.register_buffer("scale", scale)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.steps.float() * self.scale)


@torch.no_grad()
def agreement(folder: Path) -> Agreement:
    model = transformers.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32).eval()
    tokens = transformers.AutoTokenizer.from_pretrained(_MODEL)(
        _TEXT, return_tensors="pt"
    ).input_ids
    layers = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and name != "lm_head"
    }
    with numprobe.record(folder / "float32", model, for_follow=True):
        exact = model(tokens, use_cache=False).logits

    def ranking(label: str) -> list[str]:
        with numprobe.record(folder / label, model, follow=folder / "float32"):
            model(tokens, use_cache=False)
        result = numprobe.compare(folder / "float32", folder / label)
        return [entry["module"] for entry in result.ranking if entry["module"] in layers]

    harm = {}
    for name, layer in layers.items():
        model.set_submodule(name, QuantisedLinear(layer))
        harm[name] = (model(tokens, use_cache=False).logits - exact).norm().item()
        model.set_submodule(name, layer)
    true = sorted(harm, key=lambda name: -harm[name])
    for name, layer in layers.items():
        model.set_submodule(name, QuantisedLinear(layer))
    found = ranking("int8")
    places = torch.tensor([[order.index(name) for name in layers] for order in (true, found)])
    coarse = true[len(true) // 2]
    model.set_submodule(coarse, QuantisedLinear(layers[coarse], bits=4))
    return Agreement(
        places.float().corrcoef()[0, 1].item(),
        len({*true[:_TOP]} & {*found[:_TOP]}),
        _TOP,
        ranking("one in 4 bits").index(coarse) + 1,
    )
