"""Two ranks train one model, and record a sound run and one with a fault: ``FOLDER``."""

import sys

import mindspore as ms
from mindspore import communication, nn, ops
from mindspore.mint import distributed

import numprobe
from ports import Transformer, batch_for, seeded

communication.init()
ms.device_context.cpu.op_tuning.threads_num(1)
rank = communication.get_rank()


def train(epsilon=1e-5, rounds=False):
    model = seeded(Transformer(1))
    model.norm.layer_norm = ops.LayerNorm(-1, -1, epsilon if rank == 1 else 1e-5)
    optimizer = nn.SGD(model.trainable_params(), 0.1)
    differentiate = ms.grad(lambda x: model(x).square().mean(), None, optimizer.parameters)
    first, *rest = differentiate(batch_for(model, rank)[0])
    first = first * 3 / 3 if rounds else first
    distributed.all_reduce(first, async_op=True).wait()
    gathered = [ops.zeros_like(first), ops.zeros_like(first)]
    distributed.all_gather(gathered, first)
    optimizer(((gathered[0] + gathered[1]) / 2, *map(ops.AllReduce(), rest)))
    return [parameter.asnumpy().tobytes() for parameter in model.trainable_params()]


with numprobe.record(f"{sys.argv[1]}/golden"):
    recorded = train()
assert recorded == train()
with numprobe.record(f"{sys.argv[1]}/rounded"):
    train(rounds=True)
with numprobe.record(f"{sys.argv[1]}/faulty"):
    train(epsilon=1e-2)
