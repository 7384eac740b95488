"""Pairs of runs on a pretrained model, each with the right answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import numprobe
from bench.tokens import serving
from bench.tokens.serving import Model

TUNED_ON = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: The first two begin alike for more than a page of the cache.
TEXTS = (
    "The harbour town woke early on market days, and by six the square was full of carts, crates "
    "and gulls.",
    "The harbour town woke early on market days, and nobody could recall when it had last rained.",
    "def mean(values):\n    total = sum(values)\n    return total / len(values) if values else 0.0"
    "\n\nprint(mean([1, 2, 3, 4, 5]), mean([]))",
    "Water boils at a lower temperature in the mountains because the air is thin.",
)
DECODED, WINDOW, LAYER = 6, 12, 7
Work = Callable[[Model, list[Tensor]], Any]


@dataclass(frozen=True)
class Case:
    name: str
    target: Work
    golden: Work = serving.one_by_one
    #: Of a fault: the culprit's module, and its token as a function of the sequences' lengths.
    module: str | None = None
    token: Callable[[list[int]], tuple[int, int]] | None = None
    affects: str = "prefill"
    #: The golden run is then given what the target has sampled.
    samples: bool = False


def _spoiled(change: Callable[[Any], None]) -> Work:
    return partial(serving.decoded, tokens=DECODED, spoil=lambda cache: change(cache.layers[LAYER]))


def _round_to_fp8(layer: Any) -> None:
    layer.keys = layer.keys.to(torch.float8_e4m3fn).to(layer.keys.dtype)
    layer.values = layer.values.to(torch.float8_e4m3fn).to(layer.values.dtype)


def _keep_stale(layer: Any) -> None:
    layer.values[:, :, -1] = layer.values[:, :, -2]


def _swap_sequences(layer: Any) -> None:
    layer.values[[0, 2], :, -2] = layer.values[[2, 0], :, -2]


def _windowed(work: Work, wider_layer: int | None = None) -> Work:
    def run(model: Model, sequences: list[Tensor]) -> None:
        with serving.sliding_window(model, WINDOW, wider_layer):
            work(model, sequences)

    return run


def _accumulated(model: Model, sequences: list[Tensor], parts: int, by_means: bool = False) -> None:
    """On short sequences, as a CPU's backward is slow in bfloat16."""
    short = [ids[-length:] for ids, length in zip(sequences, (11, 6, 12, 7), strict=True)]
    serving.accumulated(model, short, parts, by_means)


def _first_decoded(lengths: list[int]) -> tuple[int, int]:
    return 0, lengths[0] - DECODED


def _first_padded(lengths: list[int]) -> tuple[int, int]:
    return next(i for i, length in enumerate(lengths) if length < max(lengths)), 0


_FIRST, _ATTENTION = "model.layers.0.self_attn", f"model.layers.{LAYER}.self_attn"
_WINDOWED = _windowed(serving.one_by_one)
_WHOLE_BATCH = partial(_accumulated, parts=1)
CASES = (
    Case("left padding", serving.left_padded),
    Case("packing in another order", lambda model, all_: serving.packed(model, all_[::-1])),
    Case("chunked prefill", serving.in_chunks),
    Case("prefill and decode", partial(serving.decoded, tokens=DECODED)),
    Case("generate", partial(serving.generated, tokens=DECODED), samples=True),
    Case(
        "continuous batching", partial(serving.continuously_batched, tokens=DECODED), samples=True
    ),
    Case(
        "continuous batching against generate",
        partial(serving.continuously_batched, tokens=DECODED),
        partial(serving.generated, tokens=DECODED),
    ),
    Case("a sliding window", _windowed(serving.in_chunks), _WINDOWED),
    Case("micro-batches", partial(_accumulated, parts=2), _WHOLE_BATCH),
    Case(
        "decode positions off by one",
        partial(serving.decoded, tokens=DECODED, shift=1),
        module="model.rotary_emb",
        token=_first_decoded,
        affects="decode",
    ),
    *(
        Case(name, _spoiled(change), module=_ATTENTION, token=_first_decoded, affects="decode")
        for name, change in (
            ("a stale cache entry", _keep_stale),
            ("a swapped cache entry", _swap_sequences),
            ("an fp8 cache in one layer", _round_to_fp8),
        )
    ),
    Case(
        "a sliding window off by one",
        _windowed(serving.in_chunks, LAYER),
        _WINDOWED,
        _ATTENTION,
        lambda _: (0, WINDOW),
    ),
    Case(
        "attention across documents",
        partial(serving.packed, restarts=False),
        module=_FIRST,
        token=lambda _: (1, 0),
    ),
    Case(
        "a mask that is not passed",
        partial(serving.left_padded, has_mask=False),
        module=_FIRST,
        token=_first_padded,
    ),
    Case("the mean of means", partial(_accumulated, parts=4, by_means=True), _WHOLE_BATCH, ""),
)


def cases_for(model: Model) -> list[Case]:
    """With the modules as GPT-2 calls them, if it is one."""
    if model.config.model_type != "gpt2":
        return [*CASES]
    names = {"model.rotary_emb": "transformer.wpe", _FIRST: "transformer.h.0.attn"}
    names[_ATTENTION] = f"transformer.h.{LAYER}.attn"
    # It has no sliding window, no paged cache and only absolute positions. Its backward takes
    # minutes in bfloat16.
    return [
        replace(case, module=names.get(case.module or "", case.module))
        for case in CASES
        if not any(word in case.name for word in ("window", "documents", "continuous"))
        and (case.golden is not _WHOLE_BATCH or model.dtype == torch.float32)
    ]


def load(name: str, dtype: torch.dtype) -> tuple[Model, list[Tensor]]:
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
    # A CPU without bfloat16 units multiplies a hundred times faster with weights that lie so.
    for module in model.modules():
        if isinstance(module, transformers.Conv1D):
            module.weight.data = module.weight.data.T.contiguous().T
    return model, [torch.tensor(tokenizer(text)["input_ids"]) for text in TEXTS]


@torch.no_grad()
def compare(case: Case, model: Model, sequences: list[Tensor], folder: Path) -> numprobe.Comparison:
    with numprobe.record(folder / "target", model, tokens=True, overwrite=True):
        sampled = case.target(model, sequences)
    with numprobe.record(folder / "golden", model, tokens=True, overwrite=True):
        case.golden(model, sampled if case.samples else sequences)
    return numprobe.compare(folder / "golden", folder / "target")


def is_right(case: Case, result: numprobe.Comparison, sequences: list[Tensor]) -> bool:
    culprit = result.culprit
    if case.module is None or culprit is None:
        return case.module is None and result.verdict == "equivalent"
    if case.token is None:
        return culprit.cause == "batching"
    sequence, position = case.token([len(one) for one in sequences])
    return (
        culprit.module == case.module
        and culprit.token == {"sequence": sequence, "position": position}
        and result.to_dict()["tokens"]["affects"] == case.affects
    )
