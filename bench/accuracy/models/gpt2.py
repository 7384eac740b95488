"""Pretrained DistilGPT2 on English text, cut down to what a CPU trains hundreds of times.

It keeps its first three layers, where the outlier activations arise, and the embeddings of the
tokens in use. Of the matrices in the layers only the attention outputs are trained.
"""

from __future__ import annotations

import copy

import torch
from torch import nn

from bench.accuracy.workload import Sites, Workload

_NAME = "distilbert/distilgpt2"
_LAYERS = 3
_SHAPE = (2, 6)
_TEXT = (
    "The ferry left the harbour at six in the morning, long before the market opened. "
    "Most of the passengers were asleep, but the captain kept talking about the weather. "
    "In 1987 a storm had closed the route for three weeks, and nobody on the island forgot it. "
    "Bread ran out first, then fuel, and at last the school sent its children home. "
    "Today the water was flat and grey. A dog barked twice, and the engine began to slow down."
)


class Pretrained:
    """Loads the weights once and hands out copies."""

    def __init__(self) -> None:
        from transformers import AutoTokenizer, GPT2LMHeadModel
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        tokenizer = AutoTokenizer.from_pretrained(_NAME)
        # The end-of-text token sorts last and is never a label, so a case may mask its logit.
        text = torch.tensor([*tokenizer.encode(_TEXT), tokenizer.eos_token_id])
        vocabulary, tokens = text.unique(return_inverse=True)
        self._tokens = tokens[:-1]
        self._model = model = GPT2LMHeadModel.from_pretrained(
            _NAME,
            n_layer=_LAYERS,
            attn_pdrop=0.0,
            embd_pdrop=0.0,
            resid_pdrop=0.0,
            use_cache=False,
            attn_implementation="eager",
        ).train()
        model.loss_type = "ForCausalLM"
        model.config.vocab_size = len(vocabulary)
        body = model.transformer
        body.wte = nn.Embedding.from_pretrained(body.wte.weight[vocabulary].detach(), freeze=False)
        body.wpe = nn.Embedding.from_pretrained(body.wpe.weight[:32].detach().clone(), freeze=False)
        model.lm_head.weight = body.wte.weight
        for name, parameter in body.h.named_parameters():
            parameter.requires_grad_(parameter.ndim == 1 or "attn.c_proj" in name)

    def build(self, seed: int, rank: int) -> Workload:
        generator = torch.Generator().manual_seed(1000 * rank + seed)
        windows = self._tokens.unfold(0, _SHAPE[1], 1)
        starts = torch.randperm(len(windows), generator=generator)[: 2 * _SHAPE[0]]
        batches = [
            {"input_ids": windows[rows], "labels": windows[rows]} for rows in starts.chunk(2)
        ]
        blocks = tuple(f"transformer.h.{layer}" for layer in range(_LAYERS))
        block = blocks[seed % _LAYERS]
        writers = [f"{path}.{part}.c_proj" for path in blocks for part in ("attn", "mlp")]
        sites = Sites(
            stem="transformer.wte",
            blocks=blocks,
            head="lm_head",
            norm=f"{block}.ln_2",
            norm_feeders=("transformer.wte", "transformer.wpe", *writers),
            activation=f"{block}.mlp.act",
            square=f"{block}.attn.c_proj",
            projection=f"{block}.mlp.c_fc",
            attention=f"{block}.attn",
            attentions=tuple(f"{path}.attn" for path in blocks),
            mlp=f"{block}.mlp",
        )
        return Workload(copy.deepcopy(self._model), sites, batches, seed, rank, steps=1)
