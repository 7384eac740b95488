"""Small models with random weights, and batches for them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers
from torch import Tensor, nn

Batch = dict[str, Any]

_VOCABULARY, _ROWS, _LENGTH, _PIXELS, _CLASSES = 160, 4, 20, 32, 12

_DEPTHS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "num_decoder_layers")
_DEPTHS += ("encoder_layers", "decoder_layers")

# An architecture takes those that its configuration has.
_SIZES = {
    ("vocab_size",): _VOCABULARY,
    ("hidden_size", "n_embd", "d_model", "dim", "embedding_size", "word_embed_proj_dim"): 64,
    ("intermediate_size", "ffn_dim", "d_ff", "hidden_dim", "ffn_hidden_size"): 128,
    ("encoder_ffn_dim", "decoder_ffn_dim", "attention_hidden_size"): 64,
    (*_DEPTHS, "num_key_value_heads", "num_experts_per_tok"): 2,
    ("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads"): 4,
    ("encoder_attention_heads", "decoder_attention_heads"): 4,
    ("num_experts", "num_local_experts"): 4,
    ("head_dim", "d_kv"): 16,
    ("rotary_dim", "state_size", "patch_size"): 8,
    ("moe_intermediate_size", "image_size"): _PIXELS,
    ("max_position_embeddings", "n_positions"): 64,
    ("pad_token_id",): 0,
    ("bos_token_id", "cls_token_id", "decoder_start_token_id"): 1,
    ("eos_token_id", "sep_token_id"): 2,
    ("use_cache",): False,
}


@dataclass(frozen=True)
class Architecture:
    name: str
    task: str
    options: dict[str, Any] = field(default_factory=dict)

    def build(self, seed: int, attention: str = "eager") -> nn.Module:
        defaults = vars(transformers.AutoConfig.for_model(self.name))
        options = {key: size for keys, size in _SIZES.items() for key in keys if key in defaults}
        for key, value in defaults.items():
            if isinstance(value, float) and any(word in key for word in ("drop", "jitter")):
                options[key] = 0.0
        if self.task in ("ImageClassification", "SemanticSegmentation"):
            options["num_labels"] = _CLASSES
        torch.manual_seed(seed)
        model = getattr(transformers, f"AutoModelFor{self.task}").from_config(
            transformers.AutoConfig.for_model(self.name, **options | self.options),
            attn_implementation=attention,
        )
        with torch.no_grad():  # A bias that is all zeros cannot be missed.
            for vector in (weight for weight in model.parameters() if weight.dim() == 1):
                vector.add_(torch.randn_like(vector), alpha=0.04)
        return model.train()

    def with_layers(self, count: int) -> Architecture:
        """Networks in stages keep their depth."""
        defaults = vars(transformers.AutoConfig.for_model(self.name))
        depths = {key: count for key in _DEPTHS if key in defaults}
        return replace(self, options=self.options | depths)

    def batch(self, seed: int) -> Batch:
        chance = torch.Generator().manual_seed(seed)

        def integers(low: int, high: int, *shape: int) -> Tensor:
            return torch.randint(low, high, (_ROWS, *shape), generator=chance)

        if self.task in ("ImageClassification", "SemanticSegmentation"):
            places = (_PIXELS, _PIXELS) if self.task == "SemanticSegmentation" else ()
            images = torch.randn(_ROWS, 3, _PIXELS, _PIXELS, generator=chance)
            return {"pixel_values": images, "labels": integers(0, _CLASSES, *places)}
        if self.task == "CTC":
            sound = torch.randn(_ROWS, 600, generator=chance)
            return {"input_values": sound, "labels": integers(3, _VOCABULARY, 6)}
        is_token = torch.arange(_LENGTH) < integers(_LENGTH // 2, _LENGTH + 1, 1)
        tokens = integers(3, _VOCABULARY, _LENGTH) * is_token
        labels = tokens.where(is_token, -100)
        if self.task == "SpeechSeq2Seq":
            return {
                "input_features": torch.randn(_ROWS, 16, 48, generator=chance),
                "labels": labels,
            }
        return {"input_ids": tokens, "attention_mask": is_token.long(), "labels": labels}


def _plain(task: str, names: str) -> list[Architecture]:
    return [Architecture(name, task) for name in names.split()]


_SOUND = {
    "conv_dim": [24, 24],
    "conv_kernel": [8, 4],
    "conv_stride": [4, 4],
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
    "mask_time_prob": 0.0,
}
_STAGES = {"hidden_sizes": [24, 48], "depths": [1, 2]}

#: The judge's rules and tolerances were developed with these in view.
TUNED = [
    *_plain("CausalLM", "llama gpt2 mixtral falcon mamba gemma2 gpt_neox cohere starcoder2 mpt"),
    *_plain("CausalLM", "gpt_oss granitemoe"),
    *_plain("MaskedLM", "bert albert deberta-v2"),
    *_plain("Seq2SeqLM", "bart"),
    Architecture("t5", "Seq2SeqLM", {"decoder_start_token_id": 1}),
    *_plain("ImageClassification", "vit"),
    Architecture("resnet", "ImageClassification", _STAGES | {"embedding_size": 16}),
    Architecture("convnext", "ImageClassification", _STAGES | {"num_stages": 2, "patch_size": 4}),
    Architecture("wav2vec2", "CTC", _SOUND),
    Architecture("whisper", "SpeechSeq2Seq", {"num_mel_bins": 16, "max_source_positions": 24}),
]

#: These are only reported. One that prompts a change to the judge moves to the list above.
HELD_OUT = [
    *_plain("CausalLM", "qwen3 qwen3_moe phi phi3 gemma3_text olmoe opt bloom gptj stablelm"),
    *_plain("CausalLM", "nemotron falcon_mamba"),
    *_plain("MaskedLM", "electra distilbert modernbert mpnet"),
    *_plain("Seq2SeqLM", "pegasus umt5"),
    *_plain("ImageClassification", "beit"),
    Architecture(
        "regnet", "ImageClassification", _STAGES | {"embedding_size": 16, "groups_width": 8}
    ),
    Architecture(
        "poolformer",
        "ImageClassification",
        _STAGES
        | {"num_encoder_blocks": 2, "patch_sizes": [7, 3], "strides": [4, 2], "padding": [2, 1]},
    ),
    Architecture("hubert", "CTC", _SOUND),
]
