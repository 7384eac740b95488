"""The models that are timed. Both tools' environments import this."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers


class Workload(NamedTuple):
    model: torch.nn.Module
    tokens: torch.Tensor

    def step(self) -> None:
        self.model.zero_grad()
        self.model(self.tokens, labels=self.tokens).loss.backward()


def _llama(vocabulary: int, layers: int = 4) -> Workload:
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=layers,
        num_attention_heads=4,
    )
    return Workload(transformers.LlamaForCausalLM(config), torch.randint(vocabulary, (2, 64)))


def _gpt2() -> Workload:
    config = transformers.GPT2Config(attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    return Workload(
        transformers.GPT2LMHeadModel(config), torch.randint(config.vocab_size, (2, 128))
    )


_BUILDERS: dict[str, Callable[[], Workload]] = {
    "gpt2": _gpt2,
    "llama": lambda: _llama(32_000),
    "llama-1k": lambda: _llama(1_000),
    "llama-deep": lambda: _llama(1_000, 128),
}


def build(name: str, nudged: bool = False) -> Workload:
    """A ``nudged`` model is one rounding off in every weight, so no tensor repeats the other's."""
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    workload = _BUILDERS[name]()
    if nudged:
        for parameter in workload.model.parameters():
            parameter.data *= 1 + 2**-23
    return workload


class Decoding(NamedTuple):
    """A step is 8 tokens, one at a time, after 32 that are in the cache."""

    model: torch.nn.Module
    cache: transformers.DynamicCache

    @classmethod
    def of_smollm(cls) -> Decoding:
        name = "HuggingFaceTB/SmolLM2-135M"
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        with torch.no_grad():
            return cls(model, model(torch.arange(32)[None]).past_key_values)

    @torch.no_grad()
    def step(self) -> None:
        token = torch.ones(1, 1, dtype=torch.int64)
        for _ in range(8):
            token = self.model(token, past_key_values=self.cache).logits.argmax(-1)
        self.cache.crop(-8)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
