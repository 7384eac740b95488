"""A planted fault is named; a harmless change is not."""

import math
import random
from collections import OrderedDict

import peft
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import numprobe
from command import calls_of, numprobe_command
from toys import alter_output, batch, loss_of, train, transformer

both_precisions = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def compare_with(runs, change, dtype=torch.float32, shared=lambda model: None, **options):
    for path in runs:
        model = transformer()
        shared(model)
        if path == runs[1]:
            with torch.no_grad():
                change(model)
            model.to(dtype)
        train(path, model, **options)
    return numprobe.compare(*runs)


def blame(result):
    assert result.verdict == "diverged", result
    assert len(result.culprits) == 1, result
    return result.culprit.phase, result.culprit.module, result.culprit.op


class Overdriven(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * 1.16


def swap_heads(model):
    model.blocks[1].attention.out.register_forward_pre_hook(
        lambda _, args: args[0].unflatten(-1, (4, -1)).flip(-2).flatten(-2)
    )


FAULTS = {
    "epsilon": (
        lambda m: setattr(m.blocks[1].norm, "eps", 1e-6),
        ("forward", "blocks.1.norm", "aten.native_layer_norm"),
        "eps is 1e-06 in the target and 1e-05 in the golden run",
    ),
    "gelu form": (
        lambda m: setattr(m.blocks[2].act, "approximate", "tanh"),
        ("forward", "blocks.2.act", "aten.gelu"),
        "approximate is 'tanh'",
    ),
    "other activation": (
        lambda m: setattr(m.blocks[0], "act", nn.SiLU()),
        ("forward", "blocks.0.act", "aten.silu"),
        "where the golden run does aten.gelu",
    ),
    "missing activation": (
        lambda m: setattr(m.blocks[0], "act", nn.Identity()),
        ("forward", "blocks.0.act", "aten.gelu"),
        "Only the golden run does aten.gelu",
    ),
    "extra scale": (
        lambda m: alter_output(m.blocks[1].up, lambda y: y * 1.1),
        ("forward", "blocks.1.up", "aten.mul"),
        "Only the target does aten.mul with 1.1",
    ),
    "swapped heads": (
        swap_heads,
        ("forward", "blocks.1.attention.out", "aten.flip"),
        "another order",
    ),
    "transposed weight": (
        lambda m: (w := m.blocks[2].attention.out.weight).copy_(w.t().clone()),
        ("forward", "blocks.2.attention.out", "aten.addmm"),
        "blocks.2.attention.out.weight differs before it is used. It holds the same values",
    ),
    "wrong backward": (
        lambda m: alter_output(m.blocks[1].act, Overdriven.apply),
        ("backward", "blocks.1.act", "OverdrivenBackward"),
        "aten.mul with 1.16",
    ),
    "frozen weight": (
        lambda m: m.blocks[0].up.bias.requires_grad_(False),
        ("backward", "blocks.0.up", "gradient"),
        "Only the golden run has a gradient for blocks.0.up.bias",
    ),
}


@both_precisions
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_even_after_a_harmless_extra_operator(runs, fault, dtype):
    plant, expected, words = FAULTS[fault]

    def change(model):
        alter_output(model.embed, lambda y: y.clone() * 1.0)
        plant(model)

    result = compare_with(runs, change, dtype)
    assert blame(result) == expected
    assert words in result.culprit.reason


def test_independent_faults_are_ranked_apart_from_their_victims(runs):
    def change(model):
        model.blocks[2].act.approximate = "tanh"
        model.blocks[0].down.weight.mul_(1.01)

    result = compare_with(runs, change)
    assert [culprit.module for culprit in result.culprits] == ["blocks.0.down", "blocks.2.act"]
    assert "times 1.01" in result.culprit.reason
    assert result.culprit.victims > 50


def test_a_detach_is_blamed_on_the_backward_that_is_missing(runs):
    result = compare_with(runs, lambda m: alter_output(m.blocks[1].attention, torch.Tensor.detach))
    assert (result.culprit.phase, result.culprit.cause) == ("backward", "missing-work")
    assert result.culprit.module.startswith("blocks.1")


def fuse(model):
    for block in model.blocks:
        block.attention.fused = True


HARMLESS = {
    "nothing": lambda m: None,
    "fused attention": fuse,
    "checkpointing": lambda m: setattr(m, "checkpointing", {"use_reentrant": False}),
    "reentrant": lambda m: setattr(m, "checkpointing", {"use_reentrant": True}),
    "scale and undo": lambda m: alter_output(m.blocks[0].up, lambda y: y * 3 / 3),
    "inserted layer": lambda m: setattr(
        m.blocks[1], "up", nn.Sequential(nn.Identity(), m.blocks[1].up)
    ),
    "strided weight": lambda m: setattr(w := m.head.weight, "data", w.t().contiguous().t()),
}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_is_not_blamed(runs, change, dtype):
    result = compare_with(runs, HARMLESS[change], dtype)
    assert result.verdict in ("identical", "equivalent"), result
    assert (result.verdict == "identical") >= (change == "nothing" and dtype == torch.float32)
    assert result.coverage["not_compared"] <= 3 * (change != "nothing")


@both_precisions
def test_module_level_names_the_module(tmp_path, dtype):
    def compare(name, change):
        return compare_with(
            [tmp_path / f"{name} {side}" for side in "gt"], change, dtype, level="module"
        )

    assert compare("healthy", fuse).verdict == "equivalent"
    forward = compare("forward", lambda m: alter_output(m.blocks[1].act, lambda y: y * 1.5))
    assert (forward.culprit.phase, forward.culprit.module) == ("forward", "blocks.1.act")
    if dtype == torch.float32:
        backward = compare("backward", FAULTS["wrong backward"][0])
        assert (backward.culprit.phase, backward.culprit.module) == ("backward", "blocks.1.act")


class FaultyKernel(TorchDispatchMode):
    def __init__(self, chosen):
        super().__init__()
        self.left = chosen

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func.__name__.split(".")[0] in (
            "mm",
            "addmm",
            "bmm",
            "gelu",
            "gelu_backward",
            "_softmax",
        ):
            self.left -= 1
            if self.left == -1:
                self.name = str(func.overloadpacket)
                result *= 1 + 1e-3 * torch.randn_like(result)
        return result


def test_a_faulty_kernel_is_named_wherever_it_is(tmp_path):
    train(tmp_path / "golden", transformer())
    for chosen in random.Random(0).sample(range(66), 12):
        model = transformer()
        with FaultyKernel(chosen) as kernel:
            train(tmp_path / "target", model, overwrite=True)
        result = numprobe.compare(tmp_path / "golden", tmp_path / "target")
        assert blame(result)[2] == kernel.name
        assert result.culprit.error_in == 0
        assert result.culprit.error_out == pytest.approx(1e-3, rel=0.6)


def test_kept_tensors_give_exact_measures(runs):
    golden = torch.linspace(-3, 3, 1000)
    target = golden * (1 + 0.004 * torch.linspace(0, 1, 1000))
    for path, value in zip(runs, (golden, target), strict=True):
        with numprobe.record(path, tensors=True):
            value.neg()
    golden, target = golden.double(), target.double()
    relative = ((target - golden) / golden).abs()
    assert numprobe.compare(*runs).culprit.exact == pytest.approx(
        {
            "cosine": functional.cosine_similarity(golden, target, dim=0).item(),
            "distance": torch.dist(golden, target).item(),
            "max_absolute_error": (target - golden).abs().max().item(),
            "max_relative_error": relative.max().item(),
            "within_thousandth": (relative < 0.001).double().mean().item(),
            "within_five_thousandths": 1.0,
        }
    )


def test_other_data_is_blamed_on_the_input(tmp_path):
    for name, tokens in (("golden", batch(0)), ("other", batch(1)), ("fewer", batch(0, rows=2))):
        model = transformer()
        with numprobe.record(tmp_path / name, model):
            loss_of(model, tokens).backward()
    for name in ("other", "fewer"):
        assert blame(numprobe.compare(tmp_path / "golden", tmp_path / name))[0] == "input"


def test_another_seed_is_blamed_on_the_first_random_operator(runs):
    for seed, path in enumerate(runs):
        model = transformer(dropout=0.1)
        torch.manual_seed(seed)
        train(path, model)
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.module, culprit.cause) == ("blocks.0.drop", "random")


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputed_dropout_with_a_new_mask_is_named(runs, reentrant):
    train(runs[0], transformer(dropout=0.1))
    model = transformer(dropout=0.1)
    model.checkpointing = {"use_reentrant": reentrant, "preserve_rng_state": False}
    culprit = numprobe.compare(runs[0], train(runs[1], model)).culprit
    assert (culprit.module, culprit.cause, culprit.recomputed) == ("blocks.2.drop", "random", True)


def optimized(
    path, count=4, dtype=torch.float32, clip=None, skips=False, autocast=False, **settings
):
    model = transformer().to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), **settings)
    return train(
        path,
        model,
        count=count,
        optimizer=None if skips else optimizer,
        before_update=lambda: clip and nn.utils.clip_grad_norm_(model.parameters(), clip),
        around=lambda: torch.autocast("cpu", enabled=autocast),
    )


@pytest.mark.parametrize(
    "options", [{"foreach": True}, {"fused": True}, {"dtype": torch.bfloat16}, {"autocast": True}]
)
def test_rounding_may_grow_over_many_steps(runs, options):
    shared = {"count": 20, "clip": 0.1, "lr": 3e-3}
    numprobe.assert_equivalent(
        optimized(runs[0], **shared), optimized(runs[1], **shared, **options)
    )


@pytest.mark.parametrize(
    ("golden", "target", "words"),
    [
        ({}, {"eps": 1e-6, "fused": True}, "eps is 1e-06 in the target and 1e-08"),
        ({}, {"weight_decay": 0.1, "autocast": True}, "weight_decay is 0.1 in the target and 0.01"),
        ({}, {"skips": True}, "Only the golden run updates"),
        ({"clip": 0.1}, {}, "Only the golden run does"),
        ({"clip": 0.1}, {"clip": 0.05}, "is 0.05 in the target and 0.1"),
    ],
)
def test_the_optimizer_phase_is_judged(runs, golden, target, words):
    culprit = numprobe.compare(optimized(runs[0], **golden), optimized(runs[1], **target)).culprit
    assert (culprit.step, culprit.phase) == (0, "optimizer")
    assert words in culprit.reason


def test_a_gradient_scaler_is_seen_through(runs):
    for path in runs:
        model = transformer()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scaler = torch.amp.GradScaler("cpu", init_scale=1024, enabled=path == runs[1])
        with numprobe.record(path, model):
            with torch.autocast("cpu", torch.float16, enabled=path == runs[1]):
                loss = loss_of(model, batch())
            scaler.scale(loss).backward()
            scaler.step(optimizer)
    result = numprobe.assert_equivalent(*runs, calls=True)
    assert max(c["error_out"] for c in result.calls if c["op"] == "aten.gelu_backward") < 0.01


@pytest.mark.parametrize(("divisor", "verdict"), [(2, "equivalent"), (1, "diverged")])
def test_micro_batches_are_held_against_one_batch_by_their_gradients(runs, divisor, verdict):
    for path, parts in zip(runs, (1, 2), strict=True):
        model = transformer()
        with numprobe.record(path, model):
            for tokens in batch().chunk(parts):
                loss = functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
                (loss / min(parts, divisor)).backward()
    result = numprobe.compare(*runs)
    assert result.verdict == verdict
    assert "only weights, gradients and updates were compared" in result.notes[0]
    assert result.culprit is None or (result.culprit.op, result.culprit.cause) == (
        "aten.div",
        "batching",
    )


def test_drift_from_steps_that_were_not_recorded_is_never_passed(runs):
    for path, rate in zip(runs, (0.1, 0.2), strict=True):
        model = transformer()
        optimizer = torch.optim.SGD(model.parameters(), lr=rate)
        train(path, model, count=3, optimizer=optimizer, steps=2, phases=["forward", "backward"])
    result = numprobe.compare(*runs)
    assert result.verdict == "incomparable"
    assert "steps that led there were not compared" in result.summary


def test_a_second_golden_run_calibrates_the_noise(tmp_path):
    def noisy(name, seed, size):
        model = transformer()
        noise = torch.Generator().manual_seed(seed)

        def disturb(_module, _args, output):
            output.detach().numpy()[:] += size * torch.randn(output.shape, generator=noise).numpy()

        model.blocks[1].act.register_forward_hook(disturb)
        return train(tmp_path / name, model, level="module")

    golden, second = noisy("golden", 1, 1e-3), noisy("second", 2, 1e-3)
    assert numprobe.compare(golden, noisy("target", 3, 1e-3)).verdict == "diverged"
    numprobe.assert_equivalent(golden, tmp_path / "target", noise=second)
    assert (
        numprobe.compare(golden, noisy("bad", 4, 0.1), noise=second).culprit.module
        == "blocks.1.act"
    )


def test_exact_names_the_first_call_with_other_bits(runs):
    compare_with(runs, lambda m: setattr(m.blocks[1].attention, "fused", True))
    assert numprobe.compare(*runs, exact=True).culprit.module == "blocks.1.attention"
    with pytest.raises(AssertionError, match=r"Module +blocks\.1\.attention"):
        numprobe.assert_equivalent(*runs, exact=True)


class Branches(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order = order
        self.weights = nn.ParameterList(torch.randn(8, 8) for _ in range(3))

    def forward(self, x):
        parts = {index: (x @ self.weights[index]).tanh() for index in self.order}
        return (
            parts[0] * parts[1] + parts[2] if self.order[0] == 0 else parts[2] + parts[1] * parts[0]
        )


def test_reordered_operators_are_paired_by_their_data(runs):
    for path, order in zip(runs, ([0, 1, 2], [2, 0, 1]), strict=True):
        torch.manual_seed(0)
        model, x = Branches(order), torch.randn(4, 8)
        with numprobe.record(path, model):
            model(x).sum().backward()
    result = numprobe.compare(*runs)
    assert (result.verdict, result.coverage["at_boundary"]) == ("identical", 0)


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        self.weight = nn.Parameter(torch.randn(16, 16) / 4)

    def forward(self, x):
        return self.formula(x, self.weight)


def compare_formulas(runs, formulas, dtype):
    for path, formula, own_dtype in zip(runs, formulas, (torch.float32, dtype), strict=True):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(16, 16), Formula(formula), nn.Linear(16, 4)).to(own_dtype)
        x = torch.randn(32, 16).to(own_dtype)
        with numprobe.record(path, model):
            model(x).float().square().mean().backward()
    return numprobe.compare(*runs)


REWRITES = {
    "merged factors": (lambda x, w: x @ w / 4 * 3, lambda x, w: x @ w * 0.75),
    "scale first": (lambda x, w: x @ w * 0.25, lambda x, w: (x * 0.25) @ w),
    "scale in the weight": (lambda x, w: x @ w * 0.25, lambda x, w: x @ (w * 0.25)),
    "sign inside": (
        lambda x, w: -0.5 * (1 - (x @ w).exp()),
        lambda x, w: 0.5 * ((x @ w).exp() - 1),
    ),
    "root": (lambda x, w: (0.5 * (x @ w)).exp(), lambda x, w: (x @ w).exp().sqrt()),
    "variance": (
        lambda x, w: x * (x @ w).var(-1, keepdim=True, correction=0),
        lambda x, w: x * (((y := x @ w) ** 2).mean(-1, True) - y.mean(-1, True) ** 2),
    ),
    "transposed product": (lambda x, w: x @ w, lambda x, w: (w.t() @ x.t()).t()),
}


@both_precisions
@pytest.mark.parametrize("rewrite", REWRITES)
def test_the_same_mathematics_in_other_operators_is_not_blamed(runs, rewrite, dtype):
    result = compare_formulas(runs, REWRITES[rewrite], dtype)
    assert result.verdict in ("identical", "equivalent"), result


@both_precisions
def test_a_stray_transpose_is_blamed_in_forward(runs, dtype):
    result = compare_formulas(runs, (lambda x, w: x @ w, lambda x, w: x @ w.t()), dtype)
    assert blame(result) == ("forward", "1", "aten.t")


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_over_the_wrong_axis_is_named(tmp_path, layer):
    for name, batch_first in (("golden", True), ("again", True), ("target", False)):
        torch.manual_seed(0)
        model, x = nn.Sequential(layer(8, 8, batch_first=batch_first)), torch.randn(3, 7, 8)
        with numprobe.record(tmp_path / name, model):
            model(x)[0].sum().backward()
    assert numprobe.compare(tmp_path / "golden", tmp_path / "again").verdict == "identical"
    assert blame(numprobe.compare(tmp_path / "golden", tmp_path / "target"))[:2] == ("forward", "0")


def perceptron(path, names, gain=1.0):
    torch.manual_seed(0)
    layers = [nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)]
    model, x = nn.Sequential(OrderedDict(zip(names, layers, strict=True))), torch.randn(4, 8)
    layers[2].weight.data *= gain
    with numprobe.record(path, model):
        model(x).sum().backward()
    return path


def test_renamed_modules_are_found_and_blamed_by_the_targets_name(runs):
    result = numprobe.compare(perceptron(runs[0], "abcde"), perceptron(runs[1], "vwxyz", gain=2))
    assert (blame(result)[1], result.culprit.parameter) == ("x", "x.weight")
    assert result.coverage["at_boundary"] + result.coverage["not_compared"] == 0


@pytest.mark.parametrize("text", ["v: c\nx: a\n", "\ufeff# 映射\r\n\r\n'v' : c\r\nx:  \"a\"\r\n"])
def test_a_mapping_overrides_what_would_be_found(runs, tmp_path, text):
    perceptron(runs[0], "abcde")
    perceptron(runs[1], "vwxyz")
    (tmp_path / "map.yaml").write_bytes(text.encode())
    assert numprobe.compare(*runs).verdict == "identical"
    assert numprobe.compare(*runs, mapping=tmp_path / "map.yaml").culprit.module == "v"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v: [a, b]", "line 1"),
        ("v: a\nv: c", "mapped twice"),
        ("v: 'a", "line 1"),
        ("v = a", "target.path"),
    ],
)
def test_a_bad_mapping_names_its_cause(runs, tmp_path, text, message):
    (tmp_path / "map.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        numprobe.compare(perceptron(runs[0], "abcde"), runs[0], mapping=tmp_path / "map.yaml")


@pytest.mark.parametrize("faulty", [False, True])
def test_a_model_under_peft_pairs_with_the_plain_one(runs, faulty):
    train(runs[0], transformer())
    model = transformer()
    model.blocks[1].norm.eps *= 10 if faulty else 1
    result = numprobe.compare(
        runs[0], train(runs[1], peft.get_peft_model(model, peft.LoraConfig(target_modules=["qkv"])))
    )
    assert [c.module for c in result.culprits] == ["base_model.model.blocks.1.norm"] * faulty
    assert any("train different parameters" in note for note in result.notes)


class Rotary(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.register_buffer("frequencies", 1000 ** -torch.linspace(0, 1, 16))

    def forward(self, positions):
        return torch.outer(positions.to(self.dtype), self.frequencies.to(self.dtype)).float().cos()


@pytest.mark.parametrize(("length", "verdict"), [(8, "equivalent"), (600, "diverged")])
def test_angles_in_bfloat16_are_a_fault_once_they_are_large(runs, length, verdict):
    for path, dtype in zip(runs, (torch.float32, torch.bfloat16), strict=True):
        model = nn.Sequential(Rotary(dtype))
        with numprobe.record(path, model):
            model(torch.arange(length))
    result = numprobe.compare(*runs)
    assert result.verdict == verdict
    assert [(c.module, c.cause) for c in result.culprits] == [("0", "precision")] * (length > 256)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(16, 4, bias=False)
        self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))
        self.router.weight.data[1] = self.router.weight.data[0] * (1 + 1e-4)

    def forward(self, x):
        weights, choices = self.router(x).softmax(-1).max(-1)
        result = torch.zeros_like(x)
        for number in choices.unique().tolist():
            rows = (choices == number).nonzero().flatten()
            result.index_add_(0, rows, self.experts[number](x[rows]) * weights[rows, None])
        return result


def test_a_router_that_flips_on_a_tie_is_reported_and_not_blamed(runs):
    for path, dtype in zip(runs, (torch.float32, torch.bfloat16), strict=True):
        torch.manual_seed(0)
        model, x = (
            nn.Sequential(Experts(), nn.Linear(16, 4)).to(dtype),
            torch.randn(64, 16).to(dtype),
        )
        with numprobe.record(path, model):
            model(x).float().square().mean().backward()
    result = numprobe.compare(*runs)
    # Many tokens go to another expert, which leaves the output too far off to pass.
    assert (result.verdict, result.culprit) == ("incomparable", None)
    assert "flip on a tie within rounding: 1 (first: aten.max in 0" in result.notes[0]


ILL_CONDITIONED = {
    "cancellation": lambda x: (x + 100) - 100,
    "long sum": lambda x: (x - x.mean()).sum(),
    "large logits": lambda x: (x * 50).softmax(-1),
    "offset norm": lambda x: functional.layer_norm(x + 30, [256]),
    "small divisor": lambda x: x / (x.roll(1) - 0.5),
    "mask by dtype": lambda x: (
        x.masked_fill(torch.arange(256) > 99, torch.finfo(x.dtype).min).float().softmax(-1)
    ),
    "argmax": lambda x: x.argmax(-1),
    "underflow": lambda x: (x * 1e-4).square() * math.pi,
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_amplified_rounding_is_still_rounding(runs, name, dtype):
    for seed in range(3):
        x = torch.randn(128, 256, generator=torch.Generator().manual_seed(seed))
        for path, value in zip(runs, (x, x.to(dtype)), strict=True):
            with numprobe.record(path, overwrite=True):
                ILL_CONDITIONED[name](value)
        assert numprobe.compare(*runs).culprit is None, numprobe.compare(*runs)


def test_runs_with_nothing_in_common_are_incomparable(runs, tmp_path):
    train(runs[0], transformer(), count=2, steps=0)
    train(runs[1], transformer(), count=2, steps=1)
    assert "no step in common" in numprobe.compare(*runs).summary
    train(tmp_path / "both", transformer(), count=2)
    summary = numprobe.compare(tmp_path / "both", runs[1], steps=0).summary
    assert "steps are 0-1, the target's 1" in summary
    assert (
        numprobe.compare(runs[0], perceptron(tmp_path / "other", "abcde")).verdict == "incomparable"
    )
    with pytest.raises(AssertionError, match="structure"):
        numprobe.assert_equivalent(
            runs[0], train(tmp_path / "bare", transformer(), level="structure")
        )


def test_only_the_first_calls_whose_bits_differ_keep_their_tensors(runs):
    train(runs[0], transformer())
    model = transformer()
    model.blocks[1].act.approximate = "tanh"
    train(runs[1], model, keep_differing=2, baseline=runs[0])
    calls = calls_of(runs[1], kind="operator", flags=[])
    kept = [c for c in calls if all(s.get("kept", True) for s in c["inputs"] + c["outputs"])]
    assert [(c["module"], c["name"]) for c in kept] == [
        ("blocks.1.act", "aten.gelu"),
        ("blocks.1.down", "aten.addmm"),
    ]


def test_garbage_that_only_gives_a_shape_is_not_compared(runs):
    for run, garbage in zip(runs, (1, 2), strict=True):
        torch.manual_seed(0)
        with numprobe.record(run):
            form = torch.empty(50)
            form.numpy()[:] = garbage
            torch.ops.aten.bernoulli.p(form, 0.5).cumsum(0)
            del form  # Or it would be a result that was never read.
    assert numprobe.compare(*runs, exact=True).verdict == "identical"


def test_python_writes_the_files_that_the_command_does(runs, tmp_path):
    for run in runs:
        train(run, transformer(layers=1))
    ours, theirs = (
        {kind: tmp_path / f"{who}.{kind}" for kind in ("json", "csv")} for who in ("ours", "theirs")
    )
    assert numprobe.compare(*runs, **ours).calls == []
    numprobe_command("compare", *runs, "--json", theirs["json"], "--csv", theirs["csv"])
    assert all(ours[kind].read_bytes() == theirs[kind].read_bytes() for kind in ours)
