"""Small language models with seeded weights, and sequences for them."""

import torch
import transformers

import numprobe

_SMALL = {"vocab_size": 200, "hidden_size": 64, "num_attention_heads": 4, "initializer_range": 0.1}


def llama(layers=3, seed=0, kind="Llama", **settings):
    torch.manual_seed(seed)
    config = getattr(transformers, f"{kind}Config")(
        **_SMALL | {"intermediate_size": 96, "num_key_value_heads": 2} | settings,
        num_hidden_layers=layers,
        pad_token_id=2,
        bos_token_id=1,
        eos_token_id=3,
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def bert():
    torch.manual_seed(0)
    config = transformers.BertConfig(**_SMALL, intermediate_size=96, num_hidden_layers=2)
    return transformers.BertForSequenceClassification(config).eval()


def sequences_of(lengths, seed=0):
    chance = torch.Generator().manual_seed(seed)
    return [torch.randint(4, 200, (length,), generator=chance) for length in lengths]


def recorded(path, model, work, *arguments, **options):
    """What `work(model, *arguments)` returns."""
    with (
        torch.no_grad(),
        numprobe.record(path, model, overwrite=True, **{"tokens": True} | options),
    ):
        return work(model, *arguments)
