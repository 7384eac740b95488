"""What rows add to recording, and what comparing many tokens takes."""

from __future__ import annotations

import json
import shutil
import statistics
from pathlib import Path

import torch
import transformers

import numprobe
from bench.speed.scale import Cost, cost_of
from bench.speed.workloads import Workload, seconds


def slowdown(workload: Workload, folder: Path, rounds: int) -> float:
    """Of recorded steps with rows against those without."""

    def time_of(tokens: bool) -> float:
        with numprobe.record(folder, workload.model, tokens=tokens, overwrite=True) as run:
            times = [seconds(lambda: (workload.step(), run.step())) for _ in range(3)]
        return sum(times[1:])  # The first also hooks in, and sketches the weights.

    ratios = []
    for turn in range(rounds):
        times = {tokens: time_of(tokens) for tokens in ((True, False), (False, True))[turn % 2]}
        ratios.append(times[True] / times[False])
    return statistics.median(ratios)


@torch.no_grad()
def bytes_per_row(model: torch.nn.Module, folder: Path, length: int = 512) -> float:
    """For each token and each tensor at a boundary, with the weights' rows counted in."""
    ids = torch.randint(1000, (2, length), generator=torch.Generator().manual_seed(0))
    sizes, tensors = [], set()

    def note(_module: object, args: tuple[object, ...], result: object) -> None:
        values = [x for x in (*args, result) if isinstance(x, torch.Tensor) and x.ndim == 3]
        tensors.update(values)

    for tokens in (False, True):
        with numprobe.record(folder, model, tokens=tokens, overwrite=True):
            model(ids, use_cache=False)
        sizes.append(sum(file.stat().st_size for file in folder.iterdir()))
    with torch.nn.modules.module.register_module_forward_hook(note):
        model(ids[:, :4], use_cache=False)
    return (sizes[1] - sizes[0]) / ids.numel() / len(tensors)


@torch.no_grad()
def comparing(folder: Path, tokens: int, length: int = 250, decoded: int = 10) -> Cost:
    """Whole sequences in float32 against prefill and decode in other batches, at 30 layers."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=30,
        num_attention_heads=2,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    ids = torch.randint(config.vocab_size, (tokens // length, length))
    with numprobe.record(folder / "golden", model, tokens=True) as run:
        for batch in ids.split(8):
            model(batch, use_cache=False)
            run.step()
    with numprobe.record(folder / "target", model, tokens=True) as run:
        for batch in ids.flip(0).split(40):
            cache = transformers.DynamicCache(config=config)
            for piece in batch.split([length - decoded] + [1] * decoded, 1):
                model(piece, past_key_values=cache)
                run.step()
    cost = cost_of(
        "compare", folder / "golden", folder / "target", "--json", folder / "result.json"
    )
    assert json.loads((folder / "result.json").read_text())["tokens"]["compared"] == tokens
    shutil.rmtree(folder)
    return cost
