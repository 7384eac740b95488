"""`follow` and `substitute`."""

import copy
import functools
import random
import shlex
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import numprobe
from bench.architectures.models import TUNED
from bench.following import faults, networks
from command import numprobe_command, torchrun
from toys import alter_output, batch, loss_of, train, transformer

PASSES = ("identical", "equivalent")


def adam(model, **options):
    return torch.optim.AdamW(model.parameters(), **options)


def trained(path, model, count=2, **options):
    return train(path, model, count=count, optimizer=adam(model), **options)


def followed(runs, model, golden=None, **options):
    level = {"level": options["level"]} if "level" in options else {}
    trained(runs[0], golden or transformer(), for_follow=True, **level)
    trained(runs[1], model, follow=runs[0], **options)
    return numprobe.compare(*runs)


def modules_of(result):
    return {culprit.module for culprit in result.culprits}


class ScaledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None


def spoil_backward(module, factor):
    module.register_forward_pre_hook(lambda _, args: ScaledGradient.apply(args[0], factor))


@pytest.mark.parametrize("level", ["operator", "module"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_healthy_module_is_about_one_rounding_off(runs, dtype, level):
    model = transformer().to(dtype)
    trained(runs[0], transformer(), for_follow=True, level=level)
    train(runs[1], model, count=2, optimizer=adam(model), follow=runs[0], level=level)
    result = numprobe.compare(*runs, steps=0 if dtype == torch.float16 else None)
    if dtype != torch.float16:  # Adam's eps underflows there.
        assert result.verdict in PASSES, result
    assert len(result.ranking) == sum(not isinstance(m, nn.ModuleList) for m in model.modules())
    assert result.ranking[0]["error"] < 6 * torch.finfo(dtype).eps
    assert result.followed["free_calls"] == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_all_faulty_modules_are_named_and_ranked_by_their_own_error(runs, dtype):
    model = transformer().to(dtype)
    alter_output(model.blocks[0].up, lambda y: y * 1.03125)
    alter_output(model.blocks[1].up, lambda y: y * 1.5)
    spoil_backward(model.blocks[2].act, 1.125)
    result = followed(runs, model)
    assert [culprit.module for culprit in result.culprits] == [
        "blocks.1.up",
        "blocks.2.act",
        "blocks.0.up",
    ], result
    assert [one["module"] for one in result.ranking[:3]] == [c.module for c in result.culprits]
    assert [one["error"] for one in result.ranking[:3]] == pytest.approx([0.5, 0.125, 0.031], 0.25)
    assert [one["phase"] for one in result.ranking[:3]] == ["forward", "backward", "forward"]
    assert [one["faulty"] for one in result.ranking[:4]] == [True, True, True, False]


def test_modules_are_named_at_level_module_too(runs):
    model = transformer()
    alter_output(model.blocks[0].up, lambda y: y * 1.01)
    alter_output(model.blocks[1].down, lambda y: y * 1.01)
    spoil_backward(model.blocks[2].act, 1.01)
    result = followed(runs, model, level="module")
    assert modules_of(result) == {"blocks.0.up", "blocks.1.down", "blocks.2.act"}, result


def test_work_between_modules_is_blamed_on_the_module_around_it(runs):
    model = transformer().bfloat16()
    block = model.blocks[1]
    block.forward = lambda x: (
        (y := x + 0.9 * block.attention(block.norm(x)))
        + block.down(block.drop(block.act(block.up(y))))
    )
    assert modules_of(followed(runs, model)) == {"blocks.1"}


def test_a_wrong_tensor_for_a_child_does_not_spoil_its_other_uses(runs):
    model = transformer()
    block = model.blocks[1]

    def forward(x):
        block.norm(x)
        x = x + block.attention(x)
        return x + block.down(block.drop(block.act(block.up(x))))

    block.forward = forward
    result = followed(runs, model)
    assert result.culprit.module.startswith("blocks.1"), result
    assert all(module.startswith("blocks.1") for module in modules_of(result)), result


def test_a_wrong_weight_is_named_once_and_then_replaced(runs):
    model = transformer()
    model.blocks[0].up.weight.data.mul_(2)
    result = followed(runs, model, golden := transformer())
    assert [culprit.parameter for culprit in result.culprits] == ["blocks.0.up.weight"], result
    assert torch.equal(model.blocks[0].up.weight, golden.blocks[0].up.weight)


def test_an_optimizer_starts_each_step_from_the_golden_state(runs):
    trained(runs[0], golden := transformer(), count=4, for_follow=True)
    model = transformer()
    optimizer = adam(model)

    def forget():
        if len(steps) == 2:
            optimizer.state[model.head.weight]["exp_avg"].zero_()
        steps.append(None)

    steps = []
    train(runs[1], model, count=4, optimizer=optimizer, before_update=forget, follow=runs[0])
    result = numprobe.compare(*runs)
    assert (result.culprit.parameter, result.culprit.step) == ("head.weight", 2), result
    assert all(map(torch.equal, model.parameters(), golden.parameters()))


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": True}, {"use_reentrant": False}])
def test_dropout_stays_on_with_another_generator(runs, checkpointing):
    trained(runs[0], transformer(dropout=0.3), for_follow=True)
    model = transformer(dropout=0.3).bfloat16()
    model.checkpointing = checkpointing
    torch.manual_seed(7)
    trained(runs[1], model, follow=runs[0])
    result = numprobe.compare(*runs)
    assert result.verdict == "equivalent", result
    assert result.ranking[0]["error"] < 0.02


@pytest.mark.parametrize("fused_side", [0, 1])
def test_a_fused_dropout_and_a_plain_one_share_their_masks(runs, fused_side):
    models = transformer(dropout=0.3), transformer(dropout=0.3)
    for block in models[fused_side].blocks:  # As on CUDA.
        block.drop.forward = lambda x: torch.native_dropout(x, 0.3, True)[0]
    assert followed(runs, models[1], models[0]).verdict in PASSES


@pytest.mark.parametrize("rate", [0.31, 0.6])
def test_another_rate_of_dropout_is_not_hidden(runs, rate):
    model = transformer(dropout=0.3)
    model.blocks[1].drop.p = rate
    assert modules_of(followed(runs, model, transformer(dropout=0.3))) == {"blocks.1.drop"}


def test_a_loss_scale_applies_to_the_golden_gradients(runs):
    def sgd(model):
        return torch.optim.SGD(model.parameters(), 0.1)

    train(runs[0], golden := transformer(), count=2, optimizer=sgd(golden), for_follow=True)
    model, scaler = transformer(), torch.amp.GradScaler("cpu", 1024.0)
    optimizer, batches = sgd(model), [batch(0), batch(1)]
    with numprobe.record(runs[1], model, follow=runs[0]) as run:
        for tokens in batches:
            model.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model, tokens)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            run.step()
    result = numprobe.compare(*runs)
    assert result.verdict == "equivalent", result
    assert result.ranking[0]["error"] < 0.005


class Renamed(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.names = first, second
        for name in sorted(self.names):
            setattr(self, name, nn.Linear(16, 16))

    def forward(self, x):
        for name in self.names:
            x = getattr(self, name)(x).tanh()
        return x


def test_a_mapping_pairs_modules_for_following_and_for_comparing(runs, tmp_path):
    torch.manual_seed(0)
    golden, target, x = Renamed("a", "b"), Renamed("z", "y"), torch.randn(8, 16)
    (mapping := tmp_path / "names.yaml").write_text("z: a\ny: b\n")
    with numprobe.record(runs[0], golden, for_follow=True):
        expected = golden(x)
    with numprobe.record(runs[1], target, follow=runs[0], mapping=mapping):
        target(x)
    assert torch.equal(target.z.weight, golden.a.weight)
    assert torch.equal(target(x), expected)
    assert {culprit.cause for culprit in numprobe.compare(*runs).culprits} == {"weight"}


def test_another_batch_is_named_and_left_as_it_is(runs):
    model, tokens = transformer(), batch(5)
    with numprobe.record(runs[0], model, tensors=True):
        expected = model(batch(0))
    with numprobe.record(runs[1], model, follow=runs[0]):
        assert torch.equal(model(tokens), expected)
    assert torch.equal(tokens, batch(5))
    result = numprobe.compare(*runs)
    assert [culprit.phase for culprit in result.culprits] == ["input"], result


def test_a_module_without_a_partner_runs_freely_and_is_counted(runs, capfd):
    model = transformer()
    model.blocks[1].extra = nn.Identity()
    alter_output(model.blocks[1].act, model.blocks[1].extra)
    result = followed(runs, model)
    assert (result.verdict, result.followed["free_calls"]) == ("identical", 2)
    assert (
        "ran freely, as they have no golden partner: 2 (first: blocks.1.extra)" in result.notes[1]
    )


def test_every_report_marks_a_followed_run(runs):
    followed(runs, transformer().bfloat16())
    for command in (
        ["compare", *runs],
        ["compare", *runs[::-1]],
        ["nan", runs[1]],
        ["show", runs[1]],
    ):
        done = numprobe_command(*command)
        assert "is no real training" in " ".join((done.stdout + done.stderr).split()), command


def test_a_followed_run_never_passes_against_another_golden_run(runs, tmp_path):
    followed(runs, transformer().bfloat16())
    other = trained(tmp_path / "other", transformer(seed=1), for_follow=True)
    assert numprobe.compare(other, runs[1]).verdict not in PASSES
    same = trained(tmp_path / "same", transformer(), tensors=True)
    assert numprobe.compare(same, runs[1]).verdict == "equivalent"


def test_keeping_tensors_for_following_changes_no_bit(runs):
    models = transformer(dropout=0.1), transformer(dropout=0.1)
    for model, path, keeps in zip(models, runs, (False, True), strict=True):
        torch.manual_seed(1)
        trained(path, model, for_follow=keeps)
    assert all(map(torch.equal, models[0].parameters(), models[1].parameters()))
    assert numprobe.compare(*runs).verdict == "identical"


def test_a_wrong_golden_run_is_refused_before_the_first_step(runs):
    train(runs[0], transformer())
    with pytest.raises(ValueError, match=r"kept no tensors.*numprobe run --for-follow"):
        train(runs[1], transformer(), follow=runs[0])
    train(runs[0], transformer(), for_follow=True, overwrite=True)
    with pytest.raises(ValueError, match=r"of another model.*numprobe run --for-follow"):
        train(runs[1], transformer(width=48), follow=runs[0])
    assert not runs[1].exists()
    with (
        pytest.raises(ValueError, match="of another model"),
        numprobe.record(runs[1], follow=runs[0]),
    ):
        transformer(width=48)(batch())
    with pytest.raises(ValueError, match="cannot follow itself"):
        train(runs[0], transformer(), follow=runs[0], overwrite=True)
    with pytest.raises(ValueError, match="need follow"):
        numprobe.record(runs[1], substitute="head")


SPOILERS = {
    "forward": lambda module: alter_output(module, lambda y: y * 1.25),
    "backward": functools.partial(spoil_backward, factor=1.25),
    "weight": lambda module: module.weight.data.mul_(1.25),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("fault", SPOILERS)
def test_substituting_the_culprit_confirms_it(runs, fault, dtype):
    def clipping(model):
        return functools.partial(nn.utils.clip_grad_norm_, [*model.parameters()], 0.1)

    model = transformer().to(dtype)
    SPOILERS[fault](model.blocks[1].up)
    trained(runs[0], golden := transformer(), before_update=clipping(golden), for_follow=True)
    trained(runs[1], model, before_update=clipping(model), follow=runs[0], substitute="*.1.up")
    result = numprobe.compare(*runs)
    assert "confirmed: with this module's results replaced, the runs agree" in result.summary, (
        result
    )
    assert [one["module"] for one in result.followed["substituted"]] == ["blocks.1.up"]


@pytest.mark.parametrize("suspect", ["blocks.0.up", "blocks.2.up", "misspelt"])
@pytest.mark.parametrize("fault", SPOILERS)
def test_substituting_names_what_else_differs(runs, fault, suspect):
    model = transformer()
    SPOILERS[fault](model.blocks[1].up)
    SPOILERS["forward"](model.blocks[0].up if suspect == "blocks.0.up" else nn.Identity())
    result = followed(runs, model, substitute=suspect)
    assert (result.verdict, result.culprit.module) == ("diverged", "blocks.1.up"), result
    assert not result.followed["confirmed"]
    assert ("matched no module" in result.notes[0]) == (suspect == "misspelt")


def test_substituting_a_healthy_module_confirms_nothing(runs):
    result = followed(runs, transformer().bfloat16(), substitute="blocks.1.up")
    assert result.verdict == "equivalent"
    assert "confirmed" not in str(result)


SCRIPT = """
import os, sys, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4))
if "port" in sys.argv:
    model[1].approximate = "tanh"
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(int(os.environ["RANK"]))
    model[3].register_forward_hook(lambda *given: given[2] * (1.1 if "port" in sys.argv else 1))
    model = nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2):
    model(torch.randn(8, 16) * 2).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()
"""


def test_the_printed_commands_confirm_the_culprit(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    commands = {
        "GOLDEN_COMMAND": [sys.executable, "train.py"],
        "TARGET_COMMAND": [sys.executable, "train.py", "port"],
    }
    for name, command in zip(("金 run", "port"), commands.values(), strict=True):
        numprobe_command("run", "-o", name, "--", *command, cwd=tmp_path)
    report = numprobe_command("compare", "金 run", "port", cwd=tmp_path).stdout
    lines = report[report.index("To confirm it") :].splitlines()[1:]
    assert len(lines) == 3
    for line in lines:
        words = shlex.split(line.partition("numprobe ")[2])
        done = numprobe_command(
            *(w for word in words for w in commands.get(word, [word])), cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
    assert "confirmed: with this module's results replaced, the runs agree" in done.stdout
    refused = numprobe_command("run", "-o", "x", "--follow", "金 run", "--", "true", cwd=tmp_path)
    assert refused.returncode == 2
    assert "--for-follow" in refused.stderr


def test_each_rank_follows_its_own(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    for arguments in (
        ["-o", "golden", "--for-follow", "--", *torchrun("train.py")],
        ["-o", "port", "--follow", "golden", "--", *torchrun("train.py", "port")],
    ):
        done = numprobe_command("run", *arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    result = numprobe.compare(tmp_path / "golden", tmp_path / "port")
    assert modules_of(result) == {"1", "3"}, result


def test_noise_that_drowns_a_network_leads_to_following_which_passes(runs):
    torch.manual_seed(0)
    stages = [
        nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        for _ in range(12)
    ]
    golden = nn.Sequential(*stages, nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(8 * 49, 10))
    images, labels = torch.randn(4, 8, 16, 16), torch.randint(10, (4,))

    def run(path, dtype, **options):
        model = copy.deepcopy(golden).to(dtype)
        with numprobe.record(path, model, overwrite=True, **options):
            functional.cross_entropy(model(images.to(dtype)), labels).backward()

    run(runs[0], torch.float32, for_follow=True)
    run(runs[1], torch.bfloat16)
    free = numprobe.compare(*runs)
    assert free.verdict == "incomparable"
    assert f"--follow {shlex.quote(str(runs[0]))}" in free.advice[2]
    run(runs[1], torch.bfloat16, follow=runs[0])
    assert numprobe.compare(*runs).verdict == "equivalent"


def test_a_healthy_mobilenet_passes_with_every_module_judged(tmp_path):
    result = networks.follow_healthy("MobileNetV2", tmp_path, pixels=64)
    assert (result.verdict, result.followed["free_calls"]) == ("equivalent", 0), result


@pytest.mark.parametrize("name", ["mixtral", "t5"])
def test_small_faults_in_bfloat16_are_found(name, tmp_path):
    threads = torch.get_num_threads()
    trials = faults.run_trials(next(one for one in TUNED if one.name == name), 3, tmp_path)
    torch.set_num_threads(threads)
    assert all(trial.is_right for trial in trials if trial.kind in ("healthy", "forward"))
    assert not any(trial.innocents for trial in trials)


@pytest.mark.parametrize("seed", range(6))
def test_any_set_of_faulty_modules_is_named_exactly(runs, seed):
    chance, model = random.Random(seed), transformer()
    layers = [name for name, m in model.named_modules() if isinstance(m, nn.Linear | nn.GELU)]
    faulty = chance.sample(layers, chance.randint(1, 5))
    for name in faulty:
        factor, module = 1 + 10 ** chance.uniform(-3, 0), model.get_submodule(name)
        if chance.random() < 0.5:
            alter_output(module, lambda y, factor=factor: y * factor)
        else:
            spoil_backward(module, factor)
    assert modules_of(followed(runs, model)) == {*faulty}
