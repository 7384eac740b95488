"""A user's script, written for msprobe. Each case that is named is dumped into a folder here."""

import json
import os
import sys
import types
from pathlib import Path

import numpy
import torch
import transformers
from msprobe.pytorch import PrecisionDebugger, module_dump, module_dump_end, seed_all
from torch import distributed, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from msprobe_dumps import import_for_children, in_child


def configure(case, task="statistics", level="mix", section=None, **keys):
    config = {"task": task, "dump_path": case, "level": level, "risk_level": "ALL", **keys}
    file = Path(f"{case}{os.getpid()}.json")
    file.write_text(json.dumps({**config, task: section or {"summary_mode": "md5"}}))
    return PrecisionDebugger(config_path=str(file))


def llama():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=2, use_cache=False, **sizes)
    tokens = torch.randint(64, (2, 16))
    return transformers.LlamaForCausalLM(config), {"input_ids": tokens, "labels": tokens}


def resnet():
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", num_labels=5
    )
    batch = {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.randint(5, (4,))}
    return transformers.ResNetForImageClassification(config), batch


def train(case, build, task="statistics", change=None, steps=2, level="mix"):
    debugger = configure(case, task, level, {"summary_mode": "statistics"} if change else None)
    model, batch = build()
    if change:
        change(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, foreach=False)
    for _ in range(steps):
        debugger.start(model)
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
        debugger.stop()
        debugger.step()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.skip = nn.Linear(4, 4), nn.LayerNorm(4), nn.Identity()

    def forward(self, x, mask=None, options=None):
        y = self.skip(self.norm(functional.gelu(self.fc(x)))) + x
        y.to(torch.float64).view(y.shape).sum(dim=(0, 1), dtype=torch.float32)
        return y, {"largest": y.argmax(), "nothing": None}


class Toy(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()
        self.recomputes = False

    def forward(self, x):
        options = [torch.Size([1]), slice(1, None), ..., {"z": 1.5}, (), "a", numpy.float32(2)]
        x = self.first(x * 2, x > 0, options=options)[0]
        if self.recomputes:
            return checkpoint(lambda x: self.second(x)[0], x, use_reentrant=True)
        return self.second(x)[0]


def toy_step(debugger, model, **start):
    debugger.start(model, **start)
    x = torch.randn(3, 4, requires_grad=True)
    for part in model if isinstance(model, list) else [model]:
        x = part(x)
    x.square().sum().backward()
    debugger.stop()
    debugger.step()


def toy(case, *arguments, **keys):
    toy_step(configure(case, *arguments, **keys), Toy())


def model_list(case):
    toy_step(configure(case), [Toy(), Toy()])


def recomputation(case):
    model = Toy()
    model.recomputes = True
    toy_step(configure(case), model)


def steps(case):
    debugger, model = configure(case, level="L0", step=[4, "6-7"]), Toy()
    debugger.set_init_step(3)
    for _ in range(4):
        toy_step(debugger, model)


def tokens(case):
    debugger, model = configure(case), Toy()
    debugger.start(model, token_range=[1, 2])
    with torch.no_grad():
        for length in range(1, 5):
            model(torch.ones(length, 4))
    debugger.stop()


def custom(case):
    debugger, model = configure(case), Toy()
    kernels = types.ModuleType("kernels")
    kernels.twice = lambda x: x + x
    debugger.register_custom_api(kernels, "twice", "Own")
    debugger.start(model)
    x = kernels.twice(torch.ones(2, 4))
    block = Block()
    module_dump(block, "alone")
    block(x)
    module_dump_end()
    debugger.restore_custom_api(kernels, "twice")
    kernels.twice(x)
    debugger.stop()


def variables(case):
    debugger = configure(case, "tensor", "debug")
    x = torch.arange(6.0, requires_grad=True)
    debugger.save({"a": x * 2, "n": 1, "list": [x, "text"]}, "v")
    debugger.save(x, "v")
    debugger.save(x, "x", save_backward=False)
    (3 * x).sum().backward()
    debugger.step()


def rank_of_two(case, rank):
    store = distributed.FileStore(f"{case}.store", 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    debugger = configure(case)
    model = nn.parallel.DistributedDataParallel(Toy())
    debugger.start(model)
    loss = model(torch.full((3, 4), rank + 1.0)).square().sum()
    loss.backward()
    distributed.all_reduce(
        loss.detach(), op=distributed.ReduceOp.MAX, group=distributed.group.WORLD
    )
    debugger.stop()
    debugger.step()


def ranks(case):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if os.fork() == 0:
        in_child(rank_of_two, case, 1)
        os._exit(0)
    in_child(rank_of_two, case, 0)
    os.wait()


def widen_epsilon(model):
    model.model.layers[1].post_attention_layernorm.variance_epsilon = 1e-3


def nudge(model):
    for parameter in model.parameters():
        parameter.data *= 1 + 2**-23


WINDOW = ["Module.first.norm.LayerNorm.forward.0", "Module.second.fc.Linear.forward.0"]
CASES = {
    "llama": lambda case: train(case, llama),
    "resnet": lambda case: train(case, resnet),
    "llama_tensors": lambda case: train(case, llama, "tensor", id, 1),
    "llama_nudged": lambda case: train(case, llama, change=nudge),
    "llama_tensors_nudged": lambda case: train(case, llama, "tensor", nudge, 1),
    "llama_epsilon": lambda case: train(case, llama, change=widen_epsilon),
    "llama_tensors_epsilon": lambda case: train(case, llama, "tensor", widen_epsilon, 1),
    "resnet_nudged": lambda case: train(case, resnet, change=nudge),
    "toy": lambda case: toy(case, "tensor"),
    "modules": lambda case: toy(case, level="L0"),
    "apis": lambda case: toy(case, level="L1", risk_level="FOCUS"),
    "structure": lambda case: toy(case, "structure", section={"list": []}),
    "xor": lambda case: toy(case, section={"summary_mode": "xor", "data_mode": ["forward"]}),
    "listed": lambda case: toy(case, "tensor", section={"list": ["second.norm", "gelu.0"]}),
    "some_files": lambda case: toy(case, section={"tensor_list": ["Linear"]}),
    "scope": lambda case: toy(case, section={"scope": WINDOW, "data_mode": ["output"]}),
    **{one.__name__: one for one in (model_list, recomputation, steps, tokens, custom, variables)},
    "ranks": ranks,
}


def run(case):
    seed_all(0)
    CASES[case](case)


if __name__ == "__main__":
    import_for_children()
    torch.set_num_threads(1)
    transformers.LlamaForCausalLM, transformers.ResNetForImageClassification  # noqa: B018
    for name in sys.argv[1:] or CASES:
        in_child(run, name)
