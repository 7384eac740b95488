"""What the hooks of a monitor's l2_targets measure, in methods that both frameworks' tensors have.

They take float32, run on the tensor's device, and draw no random numbers.
"""

from __future__ import annotations

from typing import Any

Figures = dict[str, float]

_POWER_ITERATIONS = 30
_TINY = 1e-30


def of_linear(weight: Any) -> Figures:
    """Its largest singular value, and its Frobenius norm over that."""
    vector = weight.abs().sum(0).reshape(-1, 1)
    for _ in range(_POWER_ITERATIONS):
        image = _unit(weight @ _unit(vector))
        vector = weight.T @ image
    largest = _norm(vector).item()
    return {"sr": _norm(weight).item() / largest if largest else 0.0, "kernel_norm": largest}


def of_attention(query: Any, key: Any) -> Figures:
    """For one head's rows, under a causal mask whose last query sees all keys."""
    scores = query @ key.T / query.shape[-1] ** 0.5
    hidden = scores.new_ones(scores.shape).triu(1 + max(len(key) - len(query), 0)) > 0
    shares = scores.masked_fill(hidden, -float("inf")).softmax(-1)
    return {"entropy": _mean_entropy(shares), "softmax_max": shares.amax(-1).mean().item()}


def of_router_weight(weight: Any) -> Figures:
    """The mean cosine of two experts, which lie along the shorter axis."""
    rows = weight if weight.shape[0] < weight.shape[1] else weight.T
    units = rows / ((rows * rows).sum(1).sqrt().reshape(-1, 1) + _TINY)
    pairs = len(rows) * (len(rows) - 1)
    total = (units.sum(0) ** 2).sum() - (units * units).sum()
    return {"router_weight_similarity": total.item() / pairs if pairs else 0.0}


def of_router_logits(logits: Any) -> Figures:
    return {"per_token_expert_entropy": _mean_entropy(logits.softmax(-1))}


def _mean_entropy(shares: Any) -> float:
    return float(-(shares * (shares + _TINY).log()).sum(-1).mean().item())


def _norm(tensor: Any) -> Any:
    return (tensor**2).sum().sqrt()


def _unit(vector: Any) -> Any:
    return vector / (_norm(vector) + _TINY)
