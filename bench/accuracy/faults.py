"""Faults of one process that ``compare`` must name, and the setups that both runs share."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.accuracy import surgery
from bench.accuracy.answers import Answer
from bench.accuracy.controls import add_multiplication
from bench.accuracy.handwritten_gelu import use_handwritten_gelu
from bench.accuracy.models import llama, moe
from bench.accuracy.workload import Batch, Workload

_IGNORED_LABEL = -100
_RANDOM_OPS = ("bernoulli", "native_dropout", "dropout")


def _set_norm_epsilon(workload: Workload, epsilon: float) -> None:
    norm = workload.module(workload.sites.norm)
    setattr(norm, "eps" if hasattr(norm, "eps") else "variance_epsilon", epsilon)


def small_activations(workload: Workload) -> None:
    _set_norm_epsilon(workload, 1e-6)
    activations, _ = surgery.observe(workload, workload.sites.norm)
    # The median, so that a token with outliers does not set the scale.
    factor = 3e-3 / activations.std(-1).median().item()
    for path in workload.sites.norm_feeders:
        surgery.scale_parameters(workload.module(path), factor)


def wrong_epsilon(workload: Workload) -> Answer:
    _set_norm_epsilon(workload, 1e-5)
    return Answer([workload.sites.norm], phase="forward", values=[1e-6, 1e-5])


def tanh_gelu(workload: Workload) -> None:
    workload.model.set_submodule(workload.sites.activation, nn.GELU("tanh"))


def exact_gelu(workload: Workload) -> Answer:
    path = workload.sites.activation
    workload.model.set_submodule(path, nn.GELU())
    return Answer([path], phase="forward", ops=["gelu"], says="approximate|tanh")


def long_sequence(workload: Workload) -> None:
    workload.batches = llama.token_batches(workload.seed, workload.rank, (1, 288))
    workload.steps = 1


def bf16_rope(workload: Workload) -> Answer:
    path = "model.rotary_emb"
    rotary = workload.module(path)

    def forward(hidden: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
        angles = position_ids[..., None].bfloat16() * rotary.inv_freq.bfloat16()
        angles = torch.cat((angles, angles), dim=-1)
        cos = angles.cos() * rotary.attention_scaling
        sin = angles.sin() * rotary.attention_scaling
        return cos.to(hidden.dtype), sin.to(hidden.dtype)

    rotary.forward = forward
    return Answer([path], phase="forward")


def routing_scale_twice(workload: Workload) -> Answer:
    mixture = workload.module(workload.sites.mlp)
    route = mixture.route
    mixture.route = lambda tokens: route(tokens) * moe.ROUTING_SCALE
    return Answer([workload.sites.mlp], phase="forward", ops=["mul"])


def transposed_weight(workload: Workload) -> Answer:
    path = workload.sites.square
    weight = workload.module(path).weight
    weight.data = weight.data.transpose(0, 1).contiguous()
    return Answer([path], parameters=[f"{path}.weight"])


def permuted_query_and_key(workload: Workload) -> Answer:
    attention = workload.module(workload.sites.attention)
    if hasattr(attention, "c_attn"):
        names = ["c_attn"]
        matrices = [attention.c_attn.weight.data.T[: 2 * attention.embed_dim]]
    else:
        names = ["q_proj", "k_proj"]
        matrices = [attention.q_proj.weight.data, attention.k_proj.weight.data]
    for rows in matrices:
        pairs = rows.unflatten(0, (-1, attention.head_dim // 2, 2))
        rows.copy_(pairs.transpose(1, 2).flatten(0, 2))
    paths = [f"{workload.sites.attention}.{name}" for name in names]
    return Answer(paths, parameters=[f"{path}.weight" for path in paths])


def swapped_heads(workload: Workload) -> Answer:
    sites = workload.sites
    # A ResNet has no heads: pairs of channels stand in for them.
    axis, width = (2, workload.module(sites.attention).head_dim) if sites.attention else (1, 2)
    surgery.edit_input(
        workload.module(sites.square),
        lambda heads: heads.unflatten(axis, (-1, 2, width)).flip(axis + 1).flatten(axis, axis + 2),
    )
    return Answer([sites.square], phase="forward", ops=["flip"])


def extra_op_then_transposed_weight(workload: Workload) -> Answer:
    add_multiplication(workload)
    return transposed_weight(workload)


def wrong_backward(workload: Workload) -> Answer:
    use_handwritten_gelu(workload, gain=1.16)
    return Answer([workload.sites.activation], phase="backward")


def dropout(workload: Workload) -> None:
    surgery.follow_activation(workload, nn.Dropout(0.1))


def checkpointed_dropout(workload: Workload) -> None:
    dropout(workload)
    surgery.checkpoint_blocks(workload)


def new_mask_on_recomputation(workload: Workload) -> Answer:
    surgery.checkpoint_blocks(workload, preserve_rng_state=False)
    return Answer([f"{workload.sites.activation}.1"], ops=_RANDOM_OPS, says="recomput")


def labels_shifted_twice(workload: Workload) -> Answer:
    loss_function = workload.model.loss_function

    def shift_first(logits: Tensor, labels: Tensor, **options: Any) -> Tensor:
        shifted = functional.pad(labels, (0, 1), value=_IGNORED_LABEL)[..., 1:]
        return loss_function(logits, shifted, **options)

    workload.model.loss_function = shift_first
    return Answer([""], ops=["constant_pad_nd", "slice", "clone"])


def _micro_batches(batch: Batch) -> list[Batch]:
    halves = {name: value.chunk(2) for name, value in batch.items()}
    return [{name: parts[half] for name, parts in halves.items()} for half in range(2)]


def unequal_accumulation(workload: Workload) -> None:
    for batch in workload.batches:
        labels = batch["labels"]
        first = labels[: len(labels) // 2].view(-1)
        first[math.ceil(len(first) / 3) :] = _IGNORED_LABEL
    # A language model predicts nothing for the first token.
    predicted = labels[:, 1:] if labels.ndim == 2 else labels
    count = int((predicted != _IGNORED_LABEL).sum())
    workload.losses = lambda model, batch: (
        model(**part, num_items_in_batch=count)["loss"] for part in _micro_batches(batch)
    )


def mean_of_means(workload: Workload) -> Answer:
    workload.losses = lambda model, batch: (
        model(**part)["loss"] / 2 for part in _micro_batches(batch)
    )
    return Answer([""], phase="forward", ops=["nll_loss_forward", "div"])


def other_batch_order(workload: Workload) -> Answer:
    workload.batches.reverse()
    return Answer(outside="input")


def other_seed(workload: Workload) -> Answer:
    workload.seed += 100
    return Answer([f"{workload.sites.activation}.1"], outside="input", says="random|seed")


def other_weight_decay(workload: Workload) -> Answer:
    # On bf16 weights either decay would round to nothing, and there would be no fault to find.
    workload.master_weights = True
    workload.settings["weight_decay"] = 0.1
    return Answer(outside="optimizer", values=[0.1])


def other_adam_epsilon(workload: Workload) -> Answer:
    workload.settings["eps"] = 1e-5
    return Answer(outside="optimizer", values=[1e-5])
