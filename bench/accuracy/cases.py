"""The table of cases."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum

from bench.accuracy import controls, faults, kernel_faults, nan_cases, rank_faults, surgery
from bench.accuracy.answers import Answer
from bench.accuracy.handwritten_gelu import use_handwritten_gelu
from bench.accuracy.workload import Workload

ARCHITECTURES = ("llama", "moe", "resnet", "gpt2")


class Kind(Enum):
    FAULT = "fault"
    CONTROL = "control"
    NAN = "NaN birth"
    NAN_CONTROL = "NaN control"
    RANDOM = "random fault"

    @property
    def has_golden(self) -> bool:
        return self not in (Kind.NAN, Kind.NAN_CONTROL)

    @property
    def is_control(self) -> bool:
        return self in (Kind.CONTROL, Kind.NAN_CONTROL)


@dataclass(frozen=True)
class Scope:
    architectures: tuple[str, ...] = ARCHITECTURES
    #: Why the other architectures are left out.
    limit: str = ""


def plain(workload: Workload) -> None:
    """Change nothing."""


@dataclass(frozen=True)
class Case:
    kind: Kind
    name: str
    #: Done to the target alone, while it is still in float32.
    change: Callable[[Workload], Answer | None]
    #: Done to both runs. Cases with the same setup share a golden.
    setup: Callable[[Workload], None]
    precisions: tuple[str, ...]
    scope: Scope = Scope()
    ranks: int = 1
    #: So slow that it runs with the first seed only.
    is_slow: bool = False


_ROPE = Scope(("llama", "moe"), "no RoPE")
_ROUTER = Scope(("moe",), "no router")
_ONE_MODEL = Scope(("llama",), "too slow to compile")
_ATTENTION = Scope(("llama", "moe", "gpt2"), "no attention")
_NO_STATISTICS = Scope(("llama", "moe", "gpt2"), "BatchNorm would update its statistics twice")
_SEQUENCE = Scope(("llama", "moe", "gpt2"), "no label shift")


def _row(kind: Kind, *precisions: str) -> Callable[..., Case]:
    def make(
        name: str,
        change: Callable[[Workload], Answer | None],
        setup: Callable[[Workload], None] = plain,
        **options: object,
    ) -> Case:
        return replace(Case(kind, name, change, setup, precisions), **options)

    return make


_fault = _row(Kind.FAULT, "fp32", "bf16")
_control = _row(Kind.CONTROL, "fp32")
_nan = _row(Kind.NAN, "fp32")
_nan_control = _row(Kind.NAN_CONTROL, "fp32")
_BF16 = ("bf16",)
_FP16 = ("fp16",)

CASES = (
    _fault("01-norm-epsilon", faults.wrong_epsilon, faults.small_activations),
    _fault("02-exact-gelu", faults.exact_gelu, faults.tanh_gelu),
    _fault("03-rope-in-bf16", faults.bf16_rope, faults.long_sequence, scope=_ROPE),
    _fault("04-routing-scale-twice", faults.routing_scale_twice, scope=_ROUTER),
    _fault("05-transposed-weight", faults.transposed_weight),
    _fault("06-permuted-qk", faults.permuted_query_and_key, scope=_ATTENTION),
    _fault("07-swapped-heads", faults.swapped_heads),
    _fault("08-extra-op-then-transposed", faults.extra_op_then_transposed_weight),
    _fault("09-wrong-backward", faults.wrong_backward, faults.tanh_gelu),
    _fault("10-recomputed-dropout", faults.new_mask_on_recomputation, faults.checkpointed_dropout),
    _fault("11-labels-shifted-twice", faults.labels_shifted_twice, scope=_SEQUENCE),
    _fault("12-mean-of-means", faults.mean_of_means, faults.unequal_accumulation),
    _fault("13-batch-order", faults.other_batch_order),
    _fault("13-seed", faults.other_seed, faults.dropout),
    _fault("14-weight-decay", faults.other_weight_decay),
    _fault("14-adam-epsilon", faults.other_adam_epsilon),
    _fault("15-not-reduced", rank_faults.gradient_not_reduced, rank_faults.reduce_by_hand, ranks=2),
    _fault(
        "16-gather-backward",
        rank_faults.gather_backward_without_sum,
        rank_faults.gathered_activations,
        ranks=2,
    ),
    _nan("17-mask-overflow", nan_cases.overflowing_mask, precisions=_FP16, scope=_ATTENTION),
    _nan("18-linear-overflow", nan_cases.overflowing_linear, precisions=_FP16),
    _nan("19-clamped-exp", nan_cases.clamped_exponential),
    _nan("20-born-on-rank-1", nan_cases.born_on_rank_one, rank_faults.data_parallel, ranks=2),
    _control("same-run", plain),
    _control("bf16", plain, precisions=_BF16),
    _control("fp16", plain, controls.scaled_sgd, precisions=_FP16),
    _control("autocast", controls.autocast, precisions=_BF16),
    _control("sdpa", controls.sdpa, scope=_ATTENTION),
    _control("extra-multiplication", controls.add_multiplication),
    _control("extra-clone", controls.add_clone),
    _control("extra-contiguous", controls.add_contiguous),
    _control("checkpointing", surgery.checkpoint_blocks, scope=_NO_STATISTICS),
    _control("thread-count", controls.more_threads),
    _control("strided-weight", controls.strided_weight),
    _control("foreach-adamw", controls.foreach_adamw),
    _control("fused-adamw", controls.fused_adamw),
    _control("compile-model", controls.compile_model, scope=_ONE_MODEL, is_slow=True),
    _control("compile-block", controls.compile_block, is_slow=True),
    _control(
        "router-tie", controls.flip_on_tie, controls.tied_router, precisions=_BF16, scope=_ROUTER
    ),
    # Without these two, blaming any custom backward or any collective would score on 9, 15 and 16.
    _control("right-backward", use_handwritten_gelu, faults.tanh_gelu),
    _control("two-ranks", plain, rank_faults.gathered_activations, precisions=_BF16, ranks=2),
    _nan_control("infinite-masks", nan_cases.infinite_masks),
    _nan_control("empty-memory", nan_cases.uninitialised_memory),
    _nan_control("skipped-step", nan_cases.skipped_step, precisions=_FP16),
    Case(Kind.RANDOM, "random", plain, kernel_faults.one_step, ("fp32", "bf16", "fp16")),
)
