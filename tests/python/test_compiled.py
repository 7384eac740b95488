"""Compiled code stays compiled, and is compared at its boundary or by its modules."""

import sys

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

import numprobe
from command import calls_of, numprobe_command

X = torch.linspace(-2, 2, 64).reshape(8, 8)


class Block(nn.Sequential):
    def forward(self, x):  # Dynamo compiles no frame of torch.nn's own.
        return self[1](self[0](x))


def network():
    torch.manual_seed(0)
    blocks = (Block(nn.Linear(8, 8), nn.GELU()) for _ in range(2))
    return nn.Sequential(*blocks)


def record(path, model, **options):
    with numprobe.record(path, model, **options) as run:
        for _ in range(2):
            model.zero_grad()
            output = model(X)
            output.square().sum().backward()
            run.step()
    return output


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    counters.clear()


def test_a_compiled_model_stays_one_graph_and_matches_eager(runs):
    record(runs[0], network())
    model = torch.compile(network(), fullgraph=True)
    output = record(runs[1], model)
    assert counters["stats"]["unique_graphs"] == 1
    assert torch.equal(output, model(X))
    assert [call["phase"] for call in calls_of(runs[1], kind="region")] == ["forward", "backward"]
    assert not calls_of(runs[1], name="aten.addmm")

    result = numprobe.assert_equivalent(*runs)
    assert "The operators and modules inside were not seen" in result.notes[0]
    assert result.coverage["not_compared"] == 0


@pytest.mark.parametrize("compiled_is_golden", [False, True])
def test_a_fault_in_a_compiled_block_is_blamed_on_that_block(runs, compiled_is_golden):
    eager, compiled = network(), network()
    for block in compiled:
        block.compile()
    (eager if compiled_is_golden else compiled)[1].register_forward_hook(
        lambda *call: call[2] * 1.01
    )
    for path, model in zip(
        runs, (compiled, eager) if compiled_is_golden else (eager, compiled), strict=True
    ):
        record(path, model)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.phase, culprit.module) == ("forward", "1")


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_other_backends_show_their_operators(runs, backend):
    record(runs[0], network())
    record(runs[1], torch.compile(network(), backend=backend))
    assert counters["stats"]["unique_graphs"] == 1
    assert len(calls_of(runs[1], name="aten.gelu")) == 2
    numprobe.assert_equivalent(*runs)


class Caching(nn.Module):
    """It leaves a tensor in an object, as a model does in a KV cache."""

    def __init__(self, factor):
        super().__init__()
        self.body, self.factor = network(), factor

    def forward(self, x, cache):
        keys = self.body[0](x) * 1.1
        cache.keys = keys * self.factor if self.factor else keys
        return self.body[1](keys.tanh())


class Cache:
    keys = None


def record_caching(runs, way, has_gradients=False, factor=None, **options):
    for path, compiles in zip(runs, (False, True), strict=True):
        call = model = Caching(factor if compiles else None)
        if compiles:
            call = torch.compile(model if way == "model" else lambda *args, m=model: m(*args))
        with torch.set_grad_enabled(has_gradients):
            call(X, Cache())
            with numprobe.record(path, model, **options):
                call(X, Cache())
    assert len(calls_of(runs[1], kind="region")) == 1
    return {numprobe.compare(*pair).verdict for pair in (runs, runs[::-1])}


VIEWS = pytest.mark.parametrize("options", [{}, {"compiled": "modules"}], ids=["whole", "modules"])


@VIEWS
@pytest.mark.parametrize("way", ["model", "function"])
@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_cache_that_a_graph_returns_does_not_hinder_a_pass(runs, way, has_gradients, options):
    assert record_caching(runs, way, has_gradients, **options) <= {"identical", "equivalent"}


@VIEWS
@pytest.mark.parametrize("way", ["model", "function"])
def test_a_wrong_cache_that_a_graph_returns_is_found(runs, way, options):
    assert record_caching(runs, way, factor=1.01, **options) == {"diverged"}


@pytest.mark.parametrize(
    ("way", "verdicts"), [("model", {"identical", "equivalent"}), ("function", {"incomparable"})]
)
def test_at_level_module_a_cache_is_not_held_against_a_near_output(runs, way, verdicts):
    assert record_caching(runs, way, level="module") <= verdicts


TRAINING = """
import sys, torch
from torch import nn

torch.manual_seed(0)
activation = nn.SiLU() if "faulty" in sys.argv else nn.GELU()
model = nn.Sequential(nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16), activation)
optimizer = torch.optim.AdamW(model.parameters(), 1e-2)


def step(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss


if "compiled" in sys.argv:
    step = torch.compile(step)
for rows in (8, 9, 10):
    print(step(torch.randn(rows, 8)).item())
"""


def test_a_script_whose_whole_step_is_compiled_is_recorded_step_by_step(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)

    def run(name, *options):
        command = [sys.executable, tmp_path / "train.py", *name.split()]
        done = numprobe_command("run", "-o", tmp_path / name, *options, "--", *command)
        assert done.returncode == 0 and "numprobe: warning" not in done.stderr, done.stderr
        return tmp_path / name

    compiled = run("compiled", "--compiled", "modules")
    assert calls_of(compiled, "--step", "2", kind="region", phase="optimizer")
    numprobe.assert_equivalent(run("eager"), compiled)
    culprit = numprobe.compare(run("faulty"), compiled).culprit
    assert (culprit.phase, culprit.module) == ("forward", "2")


def test_modules_are_seen_inside_one_graph_and_the_run_keeps_its_bits(runs):
    record(runs[0], network())
    model = torch.compile(network(), fullgraph=True)
    plain = model(X)
    plain.square().sum().backward()
    gradients = [parameter.grad.clone() for parameter in model.parameters()]
    counters.clear()

    assert torch.equal(record(runs[1], model, compiled="modules"), plain)
    assert all(map(torch.equal, gradients, (parameter.grad for parameter in model.parameters())))
    assert counters["stats"]["unique_graphs"] == 1 and not counters["graph_break"]
    for step in ("0", "1"):  # In the first both graphs run, and then the twin alone.
        forward, backward = (
            [
                call["module"]
                for call in calls_of(runs[1], "--step", step, kind="module", phase=phase)
            ]
            for phase in ("forward", "backward")
        )
        assert forward == ["", "0", "0.0", "0.1", "1", "1.0", "1.1"]
        assert backward == ["1.1", "1.0", "1", "0.1", "0.0", "0"]
    notes = " ".join(numprobe.assert_equivalent(*runs).notes)
    assert "the results kept their bits" in notes and "were not seen" not in notes


class SmallerGradient(nn.GELU):
    def forward(self, x):
        return super().forward((7 * x + x.detach()) / 8)


@pytest.mark.parametrize(
    ("fault", "phase"), [(nn.GELU("tanh"), "forward"), (SmallerGradient(), "backward")]
)
def test_a_fault_inside_a_graph_is_placed_in_its_module(runs, fault, phase):
    record(runs[0], network())
    faulty = network()
    faulty[1][1] = fault
    record(runs[1], torch.compile(faulty, fullgraph=True), compiled="modules")
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.phase, culprit.module) == (phase, "1.1")


def test_a_graph_that_serves_many_layers_names_each(runs):
    record(runs[0], network())
    model = network()
    for block in model:
        block.compile()
    record(runs[1], model, compiled="modules")
    assert len(calls_of(runs[1], kind="region", phase="forward")) == 2
    paths = [call["module"] for call in calls_of(runs[1], kind="module", phase="forward")]
    assert paths == ["", "0", "0.0", "0.1", "1", "1.0", "1.1"]
    numprobe.assert_equivalent(*runs)


def test_where_looking_changes_bits_the_run_goes_on_with_the_plain_graph(runs):
    def train(recording):
        torch.manual_seed(0)
        layers = [nn.BatchNorm1d(8), nn.Dropout(0.25), nn.Linear(8, 8), nn.Tanh(), nn.Softplus()]
        model = nn.Sequential(*layers).bfloat16()
        compiled = torch.compile(model, fullgraph=True)
        with recording(model), torch.no_grad():
            results = [compiled(X.bfloat16()) for _ in range(2)]
        return [*results, *model.buffers(), torch.get_rng_state()]

    plain = train(lambda model: numprobe.record(runs[0], model))
    seen = train(lambda model: numprobe.record(runs[1], model, compiled="modules"))
    assert all(map(torch.equal, plain, seen))
    assert len(calls_of(runs[1], name="Softplus")) == 2
    assert "changed the bits" in " ".join(numprobe.compare(*runs).notes)


def test_a_wrong_view_is_refused(tmp_path):
    with pytest.raises(ValueError, match="compiled takes"):
        numprobe.record(tmp_path, compiled="operators")


def test_a_wrong_weight_before_a_compiled_batch_norm_is_not_taken_for_folding(runs):
    for path, is_faulty in zip(runs, (False, True), strict=True):
        torch.manual_seed(0)
        model = Block(nn.Linear(8, 8), nn.BatchNorm1d(8)).eval().requires_grad_(False)
        model[0].weight *= 1 + is_faulty
        with numprobe.record(path, model, compiled="modules"):
            (torch.compile(model) if is_faulty else model)(X)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.cause, culprit.module) == ("weight", "0")


class Gated(nn.Module):
    """The tensor that it puts into the cache is no argument or result of the eager module."""

    def __init__(self):
        super().__init__()
        self.gate, self.up, self.activation = nn.Linear(8, 8), nn.Linear(8, 8), nn.SiLU()
        self.down = nn.Linear(8, 8)

    def forward(self, x, cache):
        cache.extend((x.sin(), x.cos()))
        return x + self.down(self.activation(self.gate(x)) * self.up(x)) / 4


class Chain(nn.ModuleList):
    def forward(self, x, *rest):
        for layer in self:
            x = layer(x, *rest)
        return x


def test_a_fault_is_placed_as_exactly_in_a_late_layer_as_in_the_first(runs):
    for path, compiles in zip(runs, (False, True), strict=True):
        torch.manual_seed(0)
        call = model = Chain(Gated() for _ in range(12))
        if compiles:
            model[10].activation = nn.GELU()
            call = torch.compile(model, fullgraph=True)
        with torch.no_grad(), numprobe.record(path, model, compiled="modules"):
            call(X, [])
    assert numprobe.compare(*runs).culprit.module == "10.activation"


class WrittenNorm(nn.Module):
    def __init__(self, tiny):
        super().__init__()
        self.tiny = tiny

    def forward(self, x):
        return (x.float() * torch.rsqrt(x.float().square().mean(-1, True) + self.tiny)).to(x.dtype)


NORMS = {
    "layer": lambda eps: nn.LayerNorm(8, eps),
    "batch": lambda eps: nn.BatchNorm1d(8, eps).eval(),
    "rms": lambda eps: nn.RMSNorm(8, eps),
    "written": WrittenNorm,
}


def record_norms(path, epsilons, compiles, dtype=torch.float32, **options):
    torch.manual_seed(0)
    norms = (make(epsilons.get(name, 1e-5)) for name, make in NORMS.items())
    model = Chain(Block(nn.Linear(8, 8), norm) for norm in norms).to(dtype)
    with torch.no_grad(), numprobe.record(path, model, compiled="modules"):
        (torch.compile(model, fullgraph=True, **options) if compiles else model)(X.to(dtype))
    return path


@pytest.mark.parametrize("norm", NORMS)
def test_an_epsilon_inside_a_graph_is_named_however_little_it_moves(tmp_path, norm):
    eager = record_norms(tmp_path / "eager", {}, False)
    compiled = record_norms(tmp_path / "compiled", {}, True)
    faulty = record_norms(tmp_path / "faulty", {norm: 9e-6}, True)
    module = f"{[*NORMS].index(norm)}.1"
    for golden in (eager, compiled):
        (culprit,) = numprobe.compare(golden, faulty).culprits
        assert (culprit.cause, culprit.module) == ("argument", module)
        assert "epsilon is 9e-06 in the target and 1e-05 in the golden run" in culprit.reason
    assert numprobe.compare(faulty, eager).culprit.module == module


def test_an_epsilon_that_dynamo_passes_as_an_input_is_seen_and_splits_no_module(runs):
    record_norms(runs[0], {}, False)
    record_norms(runs[1], {"written": 9e-6}, True, dynamic=True)
    assert "epsilon is 9e-06" in numprobe.compare(*runs).culprit.reason
    assert not calls_of(runs[1], kind="operator")
    (norm,) = calls_of(runs[1], name="WrittenNorm")
    assert len(norm["inputs"]) == len(norm["outputs"]) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_same_epsilon_passes_and_so_does_that_of_each_dtype(runs, dtype):
    record_norms(runs[0], {"rms": None}, False)
    record_norms(runs[1], {"rms": None}, True, dtype)
    assert numprobe.assert_equivalent(*runs).coverage["not_compared"] == 0
