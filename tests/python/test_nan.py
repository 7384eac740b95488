"""The birth of a NaN or Inf is named; masks and garbage are none."""

import math

import pytest
import torch
from torch import nn

import numprobe
from command import calls_of, numprobe_command, strict_json
from toys import alter_output, batch, loss_of, train, transformer


def chain_of(path):
    result = numprobe.find_nan(path)
    assert result.verdict == "found", result
    return [(link["phase"], link["module"], link["op"]) for link in result.chain]


def test_a_healthy_run_with_masks_and_garbage_is_clean(tmp_path):
    model = transformer()
    with numprobe.record(tmp_path, model):
        garbage = torch.empty(8)
        garbage.numpy()[:] = math.nan
        garbage[:4] = 1
        garbage.neg()[:4].sum().item()
        garbage.abs()
        loss_of(model, batch()).backward()
    result = numprobe.find_nan(tmp_path)
    assert (result.verdict, result.culprit) == ("clean", None)
    assert "written as a mask" in result.notes[0]
    assert numprobe_command("nan", tmp_path).returncode == 0


@pytest.mark.parametrize(("level", "op"), [("operator", "aten.addmm"), ("module", "Linear")])
def test_an_overflow_is_blamed_and_not_the_mask_before_it(tmp_path, level, op):
    model = transformer().half()
    model.blocks[1].up.weight.data.fill_(6e4)
    train(tmp_path, model, level=level)
    assert chain_of(tmp_path)[0] == ("forward", "blocks.1.up", op)


def test_the_chain_shows_the_operands_that_overflowed(tmp_path):
    scores = torch.full((2, 4), -20.0, dtype=torch.float16)
    mask = torch.tensor([[0.0], [torch.finfo(torch.float16).min]], dtype=torch.float16)
    with numprobe.record(tmp_path / "run"):
        (scores + mask).softmax(-1).sum().item()
    assert [op for _, _, op in chain_of(tmp_path / "run")][:2] == ["aten.add", "aten._softmax"]
    done = numprobe_command("nan", tmp_path / "run", "--json", tmp_path / "nan.json")
    assert done.returncode == 1
    assert "overflows float16" in done.stdout
    assert "self: float16 [2, 4] from -20 to -20" in done.stdout
    assert strict_json((tmp_path / "nan.json").read_text())["culprit"]["op"] == "aten.add"


@pytest.mark.parametrize("kept", [0, 1])
def test_keeping_operands_is_advised_unless_they_were_kept(tmp_path, kept):
    with numprobe.record(tmp_path, keep_nonfinite=kept):
        torch.tensor([-1.0, 2.0]).log().sum().item()
    assert ("--keep-nonfinite" in str(numprobe.find_nan(tmp_path))) == (not kept)


def test_a_scale_of_inf_is_no_mask_unless_it_scales_a_constant(tmp_path):
    with numprobe.record(tmp_path):
        mask = (torch.ones(3, 3) * -math.inf).triu(1)
        weights = (torch.arange(9.0).view(3, 3) + mask).softmax(-1)
        ((weights + 1) * math.inf).sin().sum().item()
    assert [op for _, _, op in chain_of(tmp_path)][:2] == ["aten.mul", "aten.sin"]
    assert "weights + 1" in numprobe.find_nan(tmp_path).culprit.code


def test_a_fully_masked_row_is_blamed_on_the_softmax(tmp_path):
    with numprobe.record(tmp_path):
        torch.ones(2, 2).masked_fill(torch.tensor([[True], [False]]), -math.inf).softmax(-1)
    assert chain_of(tmp_path)[0][2] == "aten._softmax"


def test_an_inf_that_only_harms_the_gradient_is_followed_into_forward(tmp_path):
    model = nn.Linear(1, 1)
    with numprobe.record(tmp_path, model):
        k = model(torch.zeros(1)) + 100
        (k.exp() - k - 1).clamp(-10, 10).sum().backward()
    assert chain_of(tmp_path) == [
        ("forward", "", "aten.exp"),
        ("backward", "", "aten.mul"),
        ("backward", "", "gradient"),
    ]


def test_a_nan_that_reaches_no_result_is_only_noted(tmp_path):
    model = transformer()
    alter_output(model.embed, lambda y: y + y.detach().log().nan_to_num())
    result = numprobe.find_nan(train(tmp_path, model))
    assert result.verdict == "clean"
    assert "reach no result: 1 (first: aten.log in embed)" in result.notes[-1]


def test_a_bad_input_and_a_bad_weight_are_named(runs):
    model = nn.Sequential(nn.Linear(2, 2))
    with numprobe.record(runs[0], model):
        model(torch.tensor([1, math.nan]))
    assert chain_of(runs[0])[0][0] == "input"
    model[0].bias.data[0] = math.nan
    with numprobe.record(runs[1], model):
        model(torch.ones(2))
    assert numprobe.find_nan(runs[1]).culprit.parameter == "0.bias"


def test_an_update_that_divides_by_zero_is_named(tmp_path):
    model = transformer().half()
    train(tmp_path, model, count=2, optimizer=torch.optim.Adam(model.parameters()))
    culprit = numprobe.find_nan(tmp_path).culprit
    assert (culprit.step, culprit.phase, culprit.op) == (0, "optimizer", "aten.addcdiv_")


def test_a_step_that_the_scaler_skips_does_no_harm(tmp_path):
    model = transformer()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, backoff_factor=2.0**-20)
    with numprobe.record(tmp_path, model) as run:
        for step in range(2):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model, batch(step))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            run.step()
    result = numprobe.find_nan(tmp_path)
    assert result.verdict == "clean"
    assert "in step 0 and skipped the update" in result.notes[0]


def test_only_the_first_offending_calls_keep_their_tensors(tmp_path):
    x = torch.tensor([1.0, -1.0])
    with numprobe.record(tmp_path, keep_nonfinite=2):
        x.masked_fill(x < 0, -math.inf)
        for factor in (1, 2, 3):
            (x * factor).sqrt().neg()
    kept = [
        (c["name"], c["inputs"][0]["kept"]) for c in calls_of(tmp_path) if c["outputs"][0]["kept"]
    ]
    assert [call for call in kept if call[0] != "aten.mul"] == [("aten.sqrt", True)] * 2
