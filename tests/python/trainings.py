"""Short trainings under a monitor. Under torchrun it runs those that need ranks."""

import argparse
import contextlib
import sys
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import numprobe
from toys import batch, loss_of, transformer


def fit(model, optimizer, count, before=None, after=None, around=contextlib.nullcontext, seed=0):
    """`before` and `after` get the step's number, around the backward pass."""
    for step in range(count):
        optimizer.zero_grad()
        if before:
            before(step)
        with around():
            loss = loss_of(model, batch(step + 1000 * seed))
        loss.backward()
        if after:
            after(step)
        optimizer.step()


def watched(path, model, count=12, optimizer=None, hooks=None, **options):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), 1e-3)
    with numprobe.monitor(path, model, optimizer, **options):
        fit(model, optimizer, count, **hooks or {})
    return path


def with_ranks(folder, rank):
    own = {"seed": rank}
    watched(folder / "ddp", DistributedDataParallel(transformer()), hooks=own, watch="all")

    model = transformer()
    for part in (*model.blocks, model):
        fully_shard(part)
    watched(folder / "fsdp", model, hooks=own, watch="all")

    def reduce(step):
        for name, parameter in model.named_parameters():
            if step < 4 or name != "blocks.1.norm.weight":
                distributed.all_reduce(parameter.grad, async_op=True).wait()

    model = transformer()
    watched(folder / "unsynchronised", model, hooks=own | {"after": reduce}, watch="all")

    def poison(step):
        if step == 3 and rank == 1:
            model.module.blocks[1].up.register_forward_hook(lambda *call: call[2] * torch.nan)

    model = DistributedDataParallel(transformer())
    watched(folder / "nan", model, 5, hooks=own | {"before": poison}, watch="all")


def save_megatron(folder, rank):
    """Megatron Core cuts the same seeded weights; its training loop, which saves, is no package."""
    from megatron.core import parallel_state
    from megatron.core.models.gpt import GPTModel
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
    from megatron.core.transformer import TransformerConfig

    def build(tensor, pipeline):
        parallel_state.initialize_model_parallel(tensor, pipeline)
        config = TransformerConfig(
            num_layers=4,
            hidden_size=16,
            num_attention_heads=4,
            use_cpu_initialization=True,
            tensor_model_parallel_size=tensor,
            pipeline_model_parallel_size=pipeline,
            pipeline_dtype=torch.float32,
        )
        torch.manual_seed(0)
        first, last = pipeline == 1 or rank == 0, pipeline == 1 or rank == 1
        model = GPTModel(config, get_gpt_layer_local_spec(), 32, 8, first, last)
        parallel_state.destroy_model_parallel()
        return model

    def save(model, name, own):
        path = folder / name / "iter_0000007" / own / "model_optim_rng.pt"
        path.parent.mkdir(parents=True)
        state = model.state_dict_for_save_checkpoint()
        rest = {"args": argparse.Namespace(dtype=torch.float32), "rng": torch.get_rng_state()}
        torch.save({"model": state, "iteration": 7, **rest}, path)
        (folder / name / "latest_checkpointed_iteration.txt").write_text("7")

    whole = build(1, 1)
    if rank == 0:
        save(whole, "megatron", "mp_rank_00")
    save(build(2, 1), "megatron tp", f"mp_rank_0{rank}")
    stage, source = build(1, 2), dict(whole.named_parameters())
    for name, parameter in stage.named_parameters():
        for layer in (1, 0):
            name = name.replace(f"layers.{layer}.", f"layers.{layer + 2 * rank}.")
        parameter.data.copy_(source[name])
    save(stage, "megatron pp", f"mp_rank_00_00{rank}")


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    with_ranks(Path(sys.argv[1]), distributed.get_rank())
    save_megatron(Path(sys.argv[1]), distributed.get_rank())
    distributed.destroy_process_group()
