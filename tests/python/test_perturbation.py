"""Running calls again while the model runs."""

import sys

import pytest
import torch
from torch import nn

import numprobe
from command import numprobe_command, strict_json


class Fragile(nn.Module):
    """One call subtracts nearly equal numbers."""

    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.drop = nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout(0.2)
        self.register_buffer("offset", torch.full((16,), 3000.0))

    def forward(self, x):
        x = self.drop(self.norm(self.fc(x))).relu_()
        return (x + self.offset) - self.offset


def train(run_path=None, steps=2, dtype=torch.float32, **options):
    torch.manual_seed(0)
    model = Fragile().to(dtype)
    optimizer = torch.optim.Adam(model.parameters())

    def step():
        model(torch.randn(32, 16, dtype=dtype)).square().mean().backward()
        optimizer.step()

    if run_path is None:
        for _ in range(steps):
            step()
    else:
        with numprobe.record(run_path, model, **options) as run:
            for _ in range(steps):
                step()
                run.step()
    return model.state_dict(), torch.get_rng_state()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["precision", "noise", "bit", "swap", "repeat", "cpu"])
def test_checking_leaves_results_and_random_state_alone(tmp_path, kind, dtype):
    perturbed = train(tmp_path, dtype=dtype, perturb=kind)
    torch.testing.assert_close(perturbed, train(dtype=dtype), rtol=0, atol=0)
    result = numprobe.sensitivity(tmp_path)
    assert {one["phase"] for one in result.ranking} == {"forward", "backward", "optimizer"}
    assert all("draws random numbers" in note for note in result.notes), result
    if kind in ("noise", "bit"):
        assert all(one["change_in"] > 0 for one in result.ranking if one["op"] == "aten.addmm")
    if kind == "repeat":
        assert (result.verdict, result.ranking[0]["score"]) == ("steady", 0)


@pytest.mark.parametrize("kind", ["noise", "bit"])
def test_cancellation_ranks_first_unless_the_warm_up_has_learnt_it(tmp_path, kind):
    train(tmp_path, 4, perturb=kind, phases="forward")
    done = numprobe_command("sensitivity", tmp_path, "--json", "-")
    culprit = strict_json(done.stdout)["culprit"]
    assert (done.returncode, culprit["op"], culprit["cause"]) == (1, "aten.sub", "sensitive")
    assert "- self.offset" in culprit["code"]
    assert numprobe.sensitivity(tmp_path, warmup=2).verdict == "steady"
    assert numprobe.sensitivity(tmp_path, warmup=4).verdict == "inconclusive"


def test_a_racing_kernel_stands_out_in_an_unchanged_script(tmp_path, request):
    script = "import torch, faulty_kernels, toys; toys.Assorted()(torch.randn(2, 32, 64))"
    command = ["run", "-o", tmp_path, "--perturb", "repeat", "--", sys.executable, "-c", script]
    assert numprobe_command(*command, cwd=request.path.parent).returncode == 0
    result = numprobe.sensitivity(tmp_path)
    assert [one["op"] for one in result.ranking if one["above"]] == ["aten.cumsum"]
    assert result.culprit.cause == "non-deterministic"


def test_fix_goes_on_with_the_wider_result_of_chosen_calls(tmp_path):
    x = torch.full((4096,), 1.0, dtype=torch.bfloat16)
    places = torch.zeros(4096, dtype=torch.long)

    def totals():
        total = torch.zeros(1, dtype=torch.bfloat16)
        return total.index_put_((places,), x, True).item(), torch.zeros_like(total).index_put(
            (places,), x, True
        ).item()

    assert totals() == (256, 256)
    with numprobe.record(tmp_path, perturb="precision", fix=True, include="index_put_"):
        assert totals() == (4096, 256)
    assert numprobe.sensitivity(tmp_path).culprit.op == "aten.index_put_"
    with pytest.raises(ValueError, match="fix needs perturb to be 'precision' or 'cpu'"):
        numprobe.record(tmp_path, perturb="noise", fix=True)
