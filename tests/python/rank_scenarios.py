"""Records every scenario of test_ranks.py. It runs under torchrun, as starting ranks is slow."""

import copy
import math
import sys
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

import numprobe
from toys import alter_output, batch, loss_of, transformer

X = torch.linspace(-2, 2, 8 * 16).reshape(8, 16).sin()


def fit(path, model, loss, after_backward=lambda: None, **options):
    optimizer = torch.optim.AdamW(model.parameters())
    with numprobe.record(path, model, **options) as run:
        for step in range(2):
            optimizer.zero_grad()
            loss(model, step).backward()
            after_backward()
            optimizer.step()
            run.step()


def own_batch(model, step):
    return loss_of(model, batch(10 * step + distributed.get_rank()))


def same_batch(model, step):
    return model(X * (step + 1)).square().mean()


def data_parallel(folder, rank):
    def variant(name, change=lambda model: None, wrap=DistributedDataParallel, everywhere=False):
        model = transformer()
        if rank == 1 or everywhere:
            change(model)
        fit(folder / name, wrap(model), own_batch)

    def shard(model):
        for part in (*model.blocks, model):
            fully_shard(part)
        return model

    def tanh_form(model):
        model.blocks[2].act.approximate = "tanh"

    variant("ddp")
    variant("ddp bf16", lambda model: model.bfloat16(), everywhere=True)
    variant(
        "ddp bucket views", wrap=lambda m: DistributedDataParallel(m, gradient_as_bucket_view=True)
    )
    variant("ddp fault", tanh_form)
    variant(
        "ddp nan",
        lambda model: alter_output(model.blocks[1].up, lambda y: y + (y.detach() - 9).sqrt()),
    )
    variant(
        "ddp nan in backward",
        lambda model: alter_output(model.blocks[1].up, lambda y: y + (y * 0).sqrt()),
    )
    variant("fsdp", wrap=shard)
    variant("fsdp bf16", lambda model: model.bfloat16(), shard, everywhere=True)
    variant("fsdp fault", tanh_form, wrap=shard)


def reduced_by_hand(folder):
    def variant(name, times):
        model = transformer()

        def reduce():
            for parameter_name, parameter in model.named_parameters():
                for _ in range(times if parameter_name == "blocks.1.norm.weight" else 1):
                    distributed.all_reduce(parameter.grad, async_op=True).wait()
                parameter.grad /= 2

        fit(folder / name, model, own_batch, reduce)

    for name, times in (("by hand", 1), ("not reduced", 0), ("reduced twice", 2)):
        variant(name, times)


def never_waits(folder, rank):
    """Rank 1 joins the all-reduce only after rank 0 has gone on, so a wait would hang."""
    other = distributed.new_group([0, 1])
    x = torch.full((4,), rank + 1.0)
    with numprobe.record(folder / "asynchronous"):
        if rank == 1:
            distributed.barrier(other)
        work = distributed.all_reduce(x, async_op=True)
        view = x.view(2, 2)
        if rank == 0:
            distributed.barrier(other)
        work.wait()
        view.neg()
        if rank == 1:
            x[0] = math.inf * 0
        distributed.broadcast(x, src=1)
        if rank == 0:
            x.sum().item()
        else:
            x.nan_to_num()


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16, bias=False)

    def forward(self, x):
        return x + self.down(self.act(self.up(x)))


def mlps():
    torch.manual_seed(0)
    return nn.Sequential(Mlp(), Mlp())


class Reduce(torch.autograd.Function):
    """Sums over the ranks in forward, or else in backward, as Megatron's regions do."""

    @staticmethod
    def forward(context, x, in_forward):
        context.in_forward = in_forward
        return Reduce.total(x) if in_forward else x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient if context.in_forward else Reduce.total(gradient), None

    @staticmethod
    def total(x):
        x = x.clone()
        distributed.all_reduce(x)
        return x


def tensor_parallel(folder, rank):
    mesh = init_device_mesh("cpu", (2,))
    for name in ("dtensor", "dtensor fault"):
        model = mlps()
        model[1].act.approximate = "tanh" if "fault" in name else "none"
        plan = {"*.up": ColwiseParallel(use_local_output=False), "*.down": RowwiseParallel()}
        fit(folder / name, parallelize_module(model, mesh, plan), same_batch)

    declared = {
        "*.up.*": 0,
        "*.down.weight": 1,
        "*.up:output": -1,
        "*.act:*": -1,
        "*.down:input": -1,
    }
    for name in ("declared", "declared fault", "declared swapped"):
        model = mlps()
        for block in model:
            own = 1 - rank if "swapped" in name and block is model[1] else rank
            block.up.weight.data = block.up.weight.data.chunk(2)[own].clone()
            block.up.bias.data = block.up.bias.data.chunk(2)[rank].clone()
            block.down.weight.data = block.down.weight.data.chunk(2, 1)[rank].clone()
            block.up.register_forward_pre_hook(lambda _, args: Reduce.apply(args[0], False))
            alter_output(block.down, lambda y: Reduce.apply(y, True))
        if "fault" in name:
            alter_output(model[1].act, lambda y: y * 1.01)
        fit(folder / name, model, same_batch, sharding=declared)


def stage_loss(output, target):
    return (output - target).square().sum()


def pipeline(folder, rank):
    for name in ("pipeline", "pipeline fault"):
        model = copy.deepcopy(mlps())[rank : rank + 1]
        if "fault" in name and rank == 1:
            model[0].act.approximate = "tanh"
        stage = PipelineStage(model, rank, 2, torch.device("cpu"))
        schedule = Schedule1F1B(stage, 4, loss_fn=stage_loss, scale_grads=False)
        arguments = {"target": X} if rank == 1 else {}
        # The first step also runs the model to learn the shapes.
        schedule.step(*[X][rank:], **arguments)
        model.zero_grad()
        with numprobe.record(folder / name, model):
            schedule.step(*[X][rank:], **arguments)


def main(folder):
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    data_parallel(folder, rank)
    reduced_by_hand(folder)
    never_waits(folder, rank)
    tensor_parallel(folder, rank)
    pipeline(folder, rank)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
