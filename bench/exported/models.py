"""Pretrained models, their inputs, and the mistakes that an export of each may hold."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class Fault(NamedTuple):
    name: str
    #: The culprit has to be this module or lie inside it.
    module: str
    plant: Callable[[Any], None]


class Subject(NamedTuple):
    model: nn.Module
    inputs: dict[str, torch.Tensor]
    faults: list[Fault]


class FirstResult(nn.Module):
    """The wrapper that users write, as exporters take neither keywords nor caches well."""

    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, tensors, strict=True)))[0]


def _transpose(layer: nn.Module) -> None:
    layer.weight.data = layer.weight.data.transpose(0, 1).contiguous()


def _weaken_mask(attention: nn.Module) -> None:
    original = attention.forward

    def forward(*args: Any, attention_mask: torch.Tensor, **kwargs: Any) -> Any:
        return original(*args, attention_mask=attention_mask.clamp(min=-2), **kwargs)

    attention.forward = forward


def setting(module: str, name: str, value: object) -> Callable[[nn.Module], None]:
    return lambda model: setattr(model.get_submodule(module), name, value)


def _faults(activation: str, other: nn.Module, norm: str, epsilon: str, layer: str) -> list[Fault]:
    owner, _, name = activation.rpartition(".")
    return [
        Fault("activation", owner, setting(owner, name, other)),
        Fault("epsilon", norm, setting(norm, epsilon, 1e-2)),
        Fault("transposed", layer, lambda model: _transpose(model.get_submodule(layer))),
    ]


def mask_fault(attention: str) -> Fault:
    return Fault("mask", attention, lambda model: _weaken_mask(model.get_submodule(attention)))


def _texts(name: str) -> dict[str, torch.Tensor]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = ["The ferry left the harbour an hour before the storm came in.", "It rained all day."]
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))


def minilm() -> Subject:
    model = transformers.AutoModel.from_pretrained(
        MINILM, attn_implementation="eager", add_pooling_layer=False
    )
    faults = _faults(
        "encoder.layer.3.intermediate.intermediate_act_fn",
        nn.GELU("tanh"),
        "encoder.layer.2.output.LayerNorm",
        "eps",
        "encoder.layer.1.attention.self.value",
    )
    return Subject(model, _texts(MINILM), [*faults, mask_fault("encoder.layer.4.attention.self")])


def smollm(layers: int = 6) -> Subject:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=torch.float32,
        num_hidden_layers=layers,
        attn_implementation="eager",
        use_cache=False,
    )
    faults = _faults(
        "model.layers.3.mlp.act_fn",
        nn.GELU(),
        "model.layers.2.input_layernorm",
        "variance_epsilon",
        "model.layers.1.self_attn.o_proj",
    )
    return Subject(model, _texts(name), [*faults, mask_fault("model.layers.4.self_attn")])


def resnet() -> Subject:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    stage = "resnet.encoder.stages.1.layers"
    faults = _faults(
        f"{stage}.1.layer.0.activation",
        nn.LeakyReLU(0.1),
        f"{stage}.2.layer.1.normalization",
        "eps",
        f"{stage}.3.layer.1.convolution",
    )
    # Exporters fold a batch norm into its convolution.
    faults = [fault._replace(module=fault.module[: len(f"{stage}.1.layer.0")]) for fault in faults]
    torch.manual_seed(0)
    image = nn.functional.interpolate(torch.randn(1, 3, 14, 14), (224, 224), mode="bilinear")
    return Subject(model, {"pixel_values": image}, faults)


def export(subject: Subject, file: Path, dynamo: bool, fault: Fault | None = None) -> Path:
    model = copy.deepcopy(subject.model)
    if fault is not None:
        fault.plant(model)
    names, tensors = list(subject.inputs), tuple(subject.inputs.values())
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        wrapper = FirstResult(model, names).eval()
        torch.onnx.export(wrapper, tensors, file, input_names=names, dynamo=dynamo, verbose=False)
    return file
