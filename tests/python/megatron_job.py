"""Trains Megatron Core's GPT on one gloo rank, or on four in each layout of test_megatron.py.

Its schedules, its data-parallel wrapper and its sequence parallelism need CUDA. So the stages are
driven and the gradients averaged here, and sequences are split with DTensor.
"""

import sys
from pathlib import Path

import torch
from megatron.core import parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.tensor_parallel.random import initialize_rng_tracker
from megatron.core.transformer import TransformerConfig
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor import parallel as styles

import numprobe
from toys import alter_output

LAYERS, WIDTH, VOCABULARY, BATCH, LENGTH = 4, 32, 64, 4, 12
IDS = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), generator=torch.Generator().manual_seed(1))


def whole_weight(name, shape):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(name.encode())))
    return values / shape[-1] ** 0.5 + ("norm.weight" in name)


def gpt(tensor, pipeline):
    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=WIDTH,
        num_attention_heads=4,
        ffn_hidden_size=48,
        gated_linear_unit=True,
        activation_func=nn.functional.silu,
        hidden_dropout=0,
        attention_dropout=0,
        tensor_model_parallel_size=tensor,
        pipeline_model_parallel_size=pipeline,
        pipeline_dtype=torch.float32,
        use_cpu_initialization=True,
    )
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        VOCABULARY,
        LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
    )
    rank = parallel_state.get_tensor_model_parallel_rank()
    names = {p: name for name, p in model.named_parameters()}
    for layer in model.decoder.layers:
        names |= {p: f"{layer.layer_number}.{name}" for name, p in layer.named_parameters()}
    for parameter, name in names.items():
        shape, is_split = list(parameter.shape), getattr(parameter, "tensor_model_parallel", False)
        dim, stride = (parameter.partition_dim, parameter.partition_stride) if is_split else (0, 1)
        shape[dim] *= tensor if is_split else 1
        parts = whole_weight(name, shape).chunk(tensor * stride if is_split else 1, dim)
        parameter.data = torch.cat(parts[rank::tensor] if is_split else parts, dim)
    return model


def run_stage(model, ids):
    """One micro-batch forward and backward."""
    received = None
    if not model.pre_process:
        received = torch.empty(LENGTH, len(ids), WIDTH)
        distributed.recv(received, parallel_state.get_pipeline_model_parallel_prev_rank())
        model.set_input_tensor(received.requires_grad_())
    positions = torch.arange(LENGTH).expand(len(ids), -1)
    mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    given = (ids[:, :-1], positions) if model.pre_process else (None, None)
    output = model(*given, mask, labels=ids[:, 1:] if model.post_process else None)
    if model.post_process:
        (output.sum() / (BATCH * LENGTH)).backward()
    else:
        distributed.send(output.detach(), parallel_state.get_pipeline_model_parallel_next_rank())
        gradient = torch.empty_like(output)
        distributed.recv(gradient, parallel_state.get_pipeline_model_parallel_next_rank())
        output.backward(gradient)
    if received is not None:
        distributed.send(received.grad, parallel_state.get_pipeline_model_parallel_prev_rank())


def train(path, tensor=1, pipeline=1, change=lambda model: None, unreduced="", **options):
    parallel_state.initialize_model_parallel(tensor, pipeline, create_gloo_process_groups=False)
    change(model := gpt(tensor, pipeline))
    group = parallel_state.get_data_parallel_group()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    with numprobe.record(path, model, **options) as run:
        for step in range(2):
            optimizer.zero_grad()
            for ids in IDS.roll(step, 1).chunk(group.size())[group.rank()].chunk(pipeline):
                run_stage(model, ids)
            for name, parameter in model.named_parameters():
                kept = parameter.grad.clone()
                distributed.all_reduce(kept if name == unreduced else parameter.grad, group=group)
            optimizer.step()
            run.step()
    parallel_state.destroy_model_parallel()


def scale_mlp(model):
    for layer in model.decoder.layers:
        if layer.layer_number == 3:
            alter_output(layer.mlp, lambda out: (out[0] * 1.01, out[1]))


def swap_gate_and_up(model):
    weight = model.decoder.layers[1].mlp.linear_fc1.weight
    weight.data = torch.cat(weight.data.chunk(2)[::-1])


def hide_splits_of_attention(model):
    for layer in model.decoder.layers:
        for parameter in layer.self_attention.parameters():
            parameter.tensor_model_parallel = False


def own_pair():
    return distributed.new_subgroups(2)[0]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = (
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 48),
            nn.Linear(48, WIDTH),
        )

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh())


def split_sequences(path, is_faulty=False):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(VOCABULARY, WIDTH), Block(), Block(), nn.Linear(WIDTH, 8))
    ids = IDS[:, :-1]
    if distributed.get_world_size() > 1:
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
        plan = {
            "0": styles.RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
            "[12].norm": styles.SequenceParallel(),
            "[12].up": styles.ColwiseParallel(input_layouts=Shard(1)),
            "[12].down": styles.RowwiseParallel(output_layouts=Shard(1)),
            "3": styles.ColwiseParallel(input_layouts=Shard(1), output_layouts=Replicate()),
        }
        styles.parallelize_module(model, mesh["tensor"], plan)
        ids = ids.chunk(2)[mesh.get_local_rank("data")]
    if is_faulty and distributed.get_rank() == 3:
        alter_output(model[2].down, lambda y: y * 1.01)
    with torch.no_grad(), numprobe.record(path, model, tokens=True):
        model(ids)


def main(folder):
    distributed.init_process_group("gloo")
    # Megatron asks CUDA where to put its buffers.
    torch.cuda.current_device = lambda: "cpu"
    initialize_rng_tracker(inference_rng_tracker=True)
    if distributed.get_world_size() == 1:
        train(folder / "single", tokens=True)
        split_sequences(folder / "whole sequences")
    else:
        for name, pipeline in (("data", 1), ("pipeline", 2)):
            train(folder / name, 2, pipeline, tokens=True)
            train(folder / f"{name} without rows", 2, pipeline)
            train(folder / f"{name} scaled", 2, pipeline, scale_mlp, tokens=True)
        train(folder / "data on operators", 2, tokens=True, summaries="operators", level="module")
        groups = {"*.linear_qkv.*": (0, 2), "*.linear_proj.weight": (1, own_pair())}
        train(folder / "declared", 2, 1, hide_splits_of_attention, sharding=groups)
        train(folder / "data swapped", 2, 1, swap_gate_and_up, tokens=True)
        unreduced = "decoder.layers.2.mlp.linear_fc2.weight"
        train(folder / "data unreduced", 2, unreduced=unreduced, tokens=True)
        split_sequences(folder / "split sequences")
        split_sequences(folder / "split sequences scaled", is_faulty=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
