"""Inductor against eager on pretrained models, and what ``compiled="modules"`` costs.

python -m bench.compiled [--parts cost,faults,check] [--models ...] [--layers N] [--train]
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn

import numprobe
from bench.speed.workloads import seconds

MOST_SLOWDOWN = 1.3
Inputs = dict[str, torch.Tensor]


class Subject(NamedTuple):
    model: nn.Module
    inputs: Inputs
    #: The paths of the modules that get the faults.
    activation: str
    norm: str
    attention: str | None
    square: str
    #: What the wrong activation is.
    other_activation: nn.Module


def _text(name: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = ["A compiler may reorder a sum, but it must keep its value.", "So we look."]
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))


def minilm(layers: int | None) -> Subject:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, num_hidden_layers=layers or 6)
    layer = f"encoder.layer.{(layers or 6) // 2}"
    return Subject(
        model,
        _text(name),
        f"{layer}.intermediate.intermediate_act_fn",
        f"{layer}.output.LayerNorm",
        f"{layer}.attention.self",
        f"{layer}.attention.output.dense",
        nn.GELU("tanh"),
    )


def smollm2(layers: int | None) -> Subject:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, num_hidden_layers=layers or 30
    )
    layer = f"model.layers.{(layers or 30) // 2}"
    return Subject(
        model,
        _text(name),
        f"{layer}.mlp.act_fn",
        f"{layer}.post_attention_layernorm",
        f"{layer}.self_attn",
        f"{layer}.self_attn.o_proj",
        nn.GELU(),
    )


def resnet50(layers: int | None) -> Subject:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    for stage in model.resnet.encoder.stages:
        stage.layers = stage.layers[:layers]
    noise = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    layer = "resnet.encoder.stages.2.layers.0.layer.1"
    return Subject(
        model,
        {"pixel_values": nn.functional.interpolate(noise, 96, mode="bicubic")},
        f"{layer}.activation",
        f"{layer}.normalization",
        None,
        f"{layer}.convolution",
        nn.LeakyReLU(),
    )


def other_activation(subject: Subject) -> str:
    subject.model.set_submodule(subject.activation, subject.other_activation)
    return subject.activation


def other_epsilon(subject: Subject) -> str:
    norm = subject.model.get_submodule(subject.norm)
    setattr(norm, "eps" if hasattr(norm, "eps") else "variance_epsilon", 1e-2)
    return subject.norm


def weak_mask(subject: Subject) -> str | None:
    if subject.attention is None:
        return None
    attention = subject.model.get_submodule(subject.attention)
    plain = attention.forward

    def forward(*args: Any, attention_mask: torch.Tensor, **kwargs: Any) -> Any:
        return plain(*args, attention_mask=torch.where(attention_mask, 0.0, -3.0), **kwargs)

    attention.forward = forward
    return subject.attention


def transposed_weight(subject: Subject) -> str:
    weight = subject.model.get_submodule(subject.square).weight
    weight.data = weight.data.transpose(-1, -2).contiguous()
    return subject.square


def wrong_input(subject: Subject) -> str:
    name = next(iter(subject.inputs))
    subject.inputs[name] = subject.inputs[name].flip(1)
    return ""


MODELS = {"minilm": minilm, "smollm2": smollm2, "resnet50": resnet50}
FAULTS = (other_activation, other_epsilon, weak_mask, transposed_weight, wrong_input)


def record(
    path: Path, subject: Subject, dtype: torch.dtype, trains: bool, compiles: bool, **options: Any
) -> Path:
    torch.compiler.reset()
    model = subject.model.to(dtype).eval()
    inputs = {k: x.to(dtype) if x.is_floating_point() else x for k, x in subject.inputs.items()}
    call = torch.compile(model, fullgraph=True) if compiles else model
    with numprobe.record(path, model, overwrite=True, **options), torch.set_grad_enabled(trains):
        result = call(**inputs)[0]
        if trains:
            weights = torch.arange(result.numel()).reshape(result.shape).sin()
            (result.float() * weights).square().mean().backward()
    return path


def bits_in(result: Any) -> str:
    return "same bits" if any("kept their bits" in note for note in result.notes) else "other bits"


def faults(name: str, make: Callable[[], Subject], trains: bool, folder: Path) -> bool:
    are_right = []

    def show(case: str, result: Any, is_right: bool) -> None:
        are_right.append(is_right)
        place = f" at '{result.culprit.module}' ({result.culprit.phase})" if result.culprit else ""
        remark = "" if is_right else f"  WRONG: {result.summary}"
        print(f"{name:9} {case:27} {result.verdict}{place}{remark}", flush=True)

    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        kind = str(dtype).removeprefix("torch.")
        golden = record(folder / f"{name}-{kind}", make(), dtype, trains, False)
        for view in ("boundary", "modules"):
            path = folder / f"{name}-{kind}-{view}"
            result = numprobe.compare(
                golden, record(path, make(), dtype, trains, True, compiled=view)
            )
            case = f"{kind}, {bits_in(result) if view == 'modules' else view}"
            show(case, result, result.verdict in ("identical", "equivalent"))
    for plant in FAULTS:
        if (place := plant(subject := make())) is None:
            continue
        path = folder / f"{name}-{plant.__name__}"
        record(path, subject, torch.float32, trains, True, compiled="modules")
        result = numprobe.compare(golden, path)
        show(plant.__name__, result, result.culprit is not None and result.culprit.module == place)
    return all(are_right)


def check(name: str, make: Callable[[], Subject], trains: bool, folder: Path) -> bool:
    """False alarms, on made inputs and on those of the run."""
    verdicts = []
    for dtype, tensors in ((torch.float32, False), (torch.float32, True), (torch.bfloat16, True)):
        run = record(folder / f"{name}-checked", make(), dtype, trains, True, tensors=tensors)
        start = time.perf_counter()
        result = numprobe.check(run, include="compiled region", timeout=1800)
        verdicts.append(result.verdict)
        took, inputs = time.perf_counter() - start, "kept" if tensors else "made"
        remark = "" if result.verdict == "passed" else f"\n{result}"
        print(f"{name:9} check, {dtype}, {inputs} inputs: {result.verdict} in {took:.0f} s{remark}")
    return set(verdicts) == {"passed"}


def cost(layers: int | None, folder: Path, rounds: int = 5) -> bool:
    """Stretches of recorded training steps against unselected ones, which run the plain graphs.

    The first step of a stretch is not counted, and so neither are compilations and the one step in
    which both graphs run to compare their bits.
    """
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers or 12))
    model.loss_type = "ForCausalLM"  # Else a warning breaks the graph.
    compiled, tokens = torch.compile(model, fullgraph=True), torch.randint(50257, (2, 128))

    def step() -> None:
        model.zero_grad()
        compiled(tokens, labels=tokens, use_cache=False).loss.backward()
        run.step()

    stretch, ratios = 3, {}
    chosen = [number for number in range(2 * stretch * rounds) if number // stretch % 2]
    for view in ("boundary", "modules"):
        with numprobe.record(folder / view, model, steps=chosen, compiled=view) as run:
            times = [[seconds(step) for _ in range(2 * stretch)] for _ in range(rounds)]
        ratios[view] = statistics.median(sum(t[stretch + 1 :]) / sum(t[1:stretch]) for t in times)
    print(
        f"A compiled GPT-2 step of {statistics.median(t[1] for t in times):.2f} s costs"
        f" {ratios['boundary']:.2f}x at its boundary and {ratios['modules']:.2f}x with modules"
        f" ({bits_in(numprobe.compare(run.path, run.path))}); load {os.getloadavg()[0]:.1f}."
    )
    return ratios["modules"] <= MOST_SLOWDOWN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="cost,faults,check")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--layers", type=int, help="Only so many; of ResNet, in each stage")
    parser.add_argument("--train", action="store_true", help="With a backward pass")
    parser.add_argument("--keep", type=Path, help="A folder for the runs")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts, passes = arguments.parts.split(","), []
    with tempfile.TemporaryDirectory() as temporary:
        if "cost" in parts:
            passes.append(cost(arguments.layers, Path(temporary)))
        for name in arguments.models.split(","):
            passes += [
                part(
                    name,
                    lambda name=name: MODELS[name](arguments.layers),
                    arguments.train,
                    arguments.keep or Path(temporary),
                )
                for part in (faults, check)
                if part.__name__ in parts
            ]
    return int(not all(passes))


if __name__ == "__main__":
    sys.exit(main())
