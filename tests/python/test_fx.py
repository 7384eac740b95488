"""A fault in an exported or traced graph reads as it does in eager mode."""

import pytest
import torch
from torch import nn

import numprobe
from command import calls_of
from language_models import llama

X = torch.linspace(-2, 2, 128).reshape(8, 16)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(16)
        self.parts = nn.ModuleDict({"up": nn.Linear(16, 32), "down": nn.Linear(32, 16)})
        self.act = nn.GELU()
        self.share = 0.5

    def forward(self, x):
        inner = self.act(self.parts["up"](self.norm(x)))
        return self.act(x + self.share * self.parts["down"](inner))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


WAYS = {
    "export": lambda model: torch.export.export(model, (X,)).module(),
    "decomposed": lambda model: torch.export.export(model, (X,)).run_decompositions().module(),
    "aot_eager": lambda model: torch.compile(model, backend="aot_eager"),
    "dynamo": lambda model: torch.compile(model, backend="eager"),
    "symbolic": torch.fx.symbolic_trace,
}
FAULTS = {
    "blocks.1.act": lambda block: setattr(block.act, "approximate", "tanh"),
    "blocks.1.norm": lambda block: setattr(block.norm, "eps", 1e-3),
    "blocks.1": lambda block: setattr(block, "share", 0.51),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def record(path, model, **options):
    with numprobe.record(path, model, overwrite=True, **options):
        for scale in (1, 2):
            model(X * scale).square().sum().backward()


@pytest.mark.parametrize("way", WAYS)
def test_a_healthy_graph_passes_and_shows_the_modules_of_eager_mode(runs, way):
    record(runs[0], Net())
    record(runs[1], WAYS[way](Net()))
    numprobe.assert_equivalent(*runs)
    eager, traced = ([call["module"] for call in calls_of(run, kind="module")] for run in runs)
    # The graph is a module too, with the model's own path.
    assert [path for path in traced if path and path != "_guards_fn"] == [*filter(None, eager)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("module", FAULTS)
def test_a_fault_has_the_module_and_line_of_eager_mode(runs, tmp_path, way, module):
    faulty = Net()
    FAULTS[module](faulty.blocks[1])
    record(runs[0], Net())
    record(tmp_path / "eager", faulty)
    faulty.zero_grad()
    record(runs[1], WAYS[way](faulty))
    eager, traced = (
        numprobe.compare(runs[0], run).culprit for run in (tmp_path / "eager", runs[1])
    )
    assert (traced.module, traced.phase, traced.op) == (module, "forward", eager.op)
    if way != "symbolic":  # It keeps no lines.
        assert traced.source == eager.source


def test_a_fault_in_a_backward_graph_is_in_its_module(runs):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def spoil(graph, _):
        node = graph.graph.find_nodes(
            op="call_function", target=torch.ops.aten.gelu_backward.default
        )
        node[2].kwargs = {"approximate": "tanh"}
        graph.recompile()
        assert graph.code  # Else its first call would go through `__call__`.
        return make_boxed_func(lambda *inputs: graph.forward(*inputs))

    backend = aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(graph), bw_compiler=spoil)
    record(runs[0], Net())
    record(runs[1], torch.compile(Net(), backend=backend))
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.phase) == ("blocks.1.act", "backward")
    assert culprit.op == "aten.gelu_backward"
    assert culprit.source.startswith("test_fx.py:")


def test_modules_of_a_graph_can_be_chosen(runs):
    record(runs[0], WAYS["export"](Net()), include="blocks.2.parts.up")
    assert {call["module"] for call in calls_of(runs[0], kind="operator")} == {"blocks.2.parts.up"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_exported_language_model_is_placed(runs, dtype):
    inputs = {"input_ids": torch.arange(4, 28).reshape(2, 12), "use_cache": False}

    def run(path, model):
        with torch.no_grad(), numprobe.record(path, model, overwrite=True):
            model(**inputs)

    run(runs[0], llama())
    model = llama().to(dtype)
    run(runs[1], torch.export.export(model, (), inputs).module())
    numprobe.assert_equivalent(*runs)
    model.model.layers[1].mlp.act_fn = nn.ReLU()
    run(runs[1], torch.export.export(model, (), inputs).module())
    culprit = numprobe.compare(*runs).culprit
    assert culprit.module == "model.layers.1.mlp.act_fn"
    assert culprit.source.startswith("modeling_llama.py:")
