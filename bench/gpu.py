"""``python -m bench.gpu``: what recording costs on a CUDA device. Exits 1 if a goal is missed."""

from __future__ import annotations

import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

from bench.speed.recording import slowdown
from bench.speed.workloads import Workload, seconds
from numprobe.torch.device.cuda import CudaSummarizer
from numprobe.torch.device.rows import Rows
from numprobe.torch.memory import describe_dense

GPU = torch.device("cuda", 0)


class _WaitedWorkload(Workload):
    def step(self) -> None:
        super().step()
        torch.cuda.synchronize()


def _device_seconds(work: Callable[[], object]) -> float:
    def many() -> None:
        for _ in range(20):
            work()
        torch.cuda.synchronize()

    return statistics.median(seconds(many) for _ in range(5))


def share_of_copy_bandwidth(dtype: torch.dtype) -> float:
    """A copy moves each byte twice, and the summary once."""
    tensor = torch.randn(1 << 29, dtype=dtype, device=GPU)
    copy, rows = torch.empty_like(tensor), Rows.empty(1, GPU)
    summarizer, description = CudaSummarizer(GPU), describe_dense(tensor)
    summary = _device_seconds(lambda: summarizer.write(tensor, description, rows, 0))
    return _device_seconds(lambda: copy.copy_(tensor)) / 2 / summary


def step_slowdown() -> float:
    config = transformers.LlamaConfig(num_hidden_layers=8)  # The width of Llama 7B.
    with GPU:
        model = transformers.LlamaForCausalLM(config).bfloat16()
        workload = _WaitedWorkload(model, torch.randint(config.vocab_size, (8, 2048)))
    with tempfile.TemporaryDirectory() as scratch:
        return slowdown(workload, Path(scratch), 5)


def main() -> int:
    print(f"| On {torch.cuda.get_device_name()} | numprobe | Goal |\n| --- | --- | --- |")
    shares = {dtype: share_of_copy_bandwidth(dtype) for dtype in (torch.float32, torch.bfloat16)}
    for dtype, share in shares.items():
        print(f"| Summary of {dtype}: share of copy bandwidth | {share:.0%} | 70% |")
    ratio = step_slowdown()
    print(f"| Record a bfloat16 Llama step, batch 8x2048 | {ratio:.2f}x | 1.30x |")
    return 0 if min(shares.values()) >= 0.7 and ratio <= 1.15 else 1


if __name__ == "__main__":
    sys.exit(main())
