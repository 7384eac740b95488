"""Ways to run a language model over the same sequences, correctly and with a mistake."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Model = Any
PAD = 2


def padded(sequences: list[Tensor], side: str) -> dict[str, Tensor]:
    mask = pad_sequence([torch.ones_like(one) for one in sequences], True, 0, side)
    ids = pad_sequence(sequences, True, PAD, side)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": (mask.cumsum(1) - 1).relu()}


def one_by_one(model: Model, sequences: list[Tensor]) -> None:
    for ids in sequences:
        model(ids[None], use_cache=False)


def left_padded(model: Model, sequences: list[Tensor], has_mask: bool = True) -> None:
    batch = padded(sequences, "left")
    model(**batch | ({} if has_mask else {"attention_mask": None}))


def packed(model: Model, sequences: list[Tensor], restarts: bool = True) -> None:
    """transformers keeps documents apart where the positions restart."""
    ids = torch.cat(sequences)
    positions = torch.cat([torch.arange(len(one)) for one in (sequences if restarts else [ids])])
    model(ids[None], position_ids=positions[None], use_cache=False)


def in_chunks(model: Model, sequences: list[Tensor], size: int = 8) -> None:
    for ids in sequences:
        cache = transformers.DynamicCache(config=model.config)
        for chunk in ids.split(size):
            model(chunk[None], past_key_values=cache)


def decoded(
    model: Model,
    sequences: list[Tensor],
    tokens: int,
    spoil: Callable[[Any], None] = lambda cache: None,
    shift: int = 0,
) -> None:
    """One prefill of the padded prompts, and then the last ``tokens`` one at a time."""
    batch, cache = padded(sequences, "left"), transformers.DynamicCache(config=model.config)
    length = batch["input_ids"].shape[1]
    for start in (0, *range(length - tokens, length)):
        end = start + 1 if start else length - tokens
        if start:
            spoil(cache)
        model(
            batch["input_ids"][:, start:end],
            attention_mask=batch["attention_mask"][:, :end],
            position_ids=batch["position_ids"][:, start:end] + (shift if start else 0),
            past_key_values=cache,
        )


def generated(model: Model, prompts: list[Tensor], tokens: int, **options: Any) -> list[Tensor]:
    batch = padded(prompts, "left")
    del batch["position_ids"]
    settings = {"max_new_tokens": tokens, "min_new_tokens": tokens, "do_sample": False} | options
    results = model.generate(**batch, **settings, pad_token_id=PAD)
    return [torch.cat([one, ids[-tokens:]]) for one, ids in zip(prompts, results, strict=True)]


def continuously_batched(model: Model, prompts: list[Tensor], tokens: int) -> list[Tensor]:
    """With a paged cache, prefill in chunks beside decoding, and shared prefixes."""
    results = model.generate_batch(
        [prompt.tolist() for prompt in prompts],
        transformers.GenerationConfig(max_new_tokens=tokens, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(page_size=8, num_blocks=64, max_batch_tokens=24),
        warmup=False,
    )
    return [torch.tensor(one.prompt_ids + one.generated_tokens) for one in results.values()]


@contextmanager
def sliding_window(model: Model, window: int, wider_layer: int | None = None) -> Iterator[None]:
    """Each token sees the last ``window``, and in one layer one more."""

    def restrict(attention: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        own = kwargs["position_ids"][0, :, None]
        distance = own - torch.arange(int(own.max()) + 1)
        sees = (distance >= 0) & (distance < window + (attention.layer_idx == wider_layer))
        return args, kwargs | {"attention_mask": sees[None, None]}

    layers = model.model.layers
    hooks = [one.self_attn.register_forward_pre_hook(restrict, with_kwargs=True) for one in layers]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


def accumulated(model: Model, sequences: list[Tensor], parts: int, by_means: bool = False) -> None:
    """``by_means`` averages each part's own mean."""
    batch = padded(sequences, "right")
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    count = None if by_means else sum(len(one) - 1 for one in sequences)
    model.zero_grad()
    for part in zip(*(tensor.chunk(parts) for tensor in batch.values()), strict=True):
        with torch.enable_grad():
            loss = model(**dict(zip(batch, part, strict=True)), num_items_in_batch=count).loss
            (loss / parts if by_means else loss).backward()
