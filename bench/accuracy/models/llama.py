"""A three-layer Llama with random weights."""

from __future__ import annotations

import torch

from bench.accuracy.workload import Batch, Sites, Workload

LAYERS = 3
WIDTH = 64
HEADS = 4
_VOCABULARY = 128


def token_batches(seed: int, rank: int, shape: tuple[int, int] = (2, 16)) -> list[Batch]:
    generator = torch.Generator().manual_seed(1000 * rank + seed)
    # The last token is never used, so that a case may mask its logit.
    tokens = [torch.randint(_VOCABULARY - 1, shape, generator=generator) for _ in range(2)]
    return [{"input_ids": ids, "labels": ids.clone()} for ids in tokens]


def build(seed: int, rank: int) -> Workload:
    # The import takes seconds, which a process that only judges need not spend.
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=WIDTH,
        intermediate_size=128,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=2,
        initializer_range=0.08,
        use_cache=False,
        attn_implementation="eager",
    )
    model = LlamaForCausalLM(config).train()
    blocks = tuple(f"model.layers.{layer}" for layer in range(LAYERS))
    block = blocks[seed % LAYERS]
    writers = [
        f"{path}.{name}" for path in blocks for name in ("self_attn.o_proj", "mlp.down_proj")
    ]
    sites = Sites(
        stem="model.embed_tokens",
        blocks=blocks,
        head="lm_head",
        norm=f"{block}.post_attention_layernorm",
        norm_feeders=("model.embed_tokens", *writers),
        activation=f"{block}.mlp.act_fn",
        square=f"{block}.self_attn.o_proj",
        projection=f"{block}.self_attn.v_proj",
        attention=f"{block}.self_attn",
        attentions=tuple(f"{path}.self_attn" for path in blocks),
        mlp=f"{block}.mlp",
    )
    return Workload(model, sites, token_batches(seed, rank), seed, rank)
