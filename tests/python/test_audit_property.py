"""For random models and faults: outcomes far beyond a healthy run's are never passed."""

import copy
import random

import pytest
import torch
from torch import nn

import numprobe

WIDTH = 24


class Layer(nn.Module):
    def __init__(self, chance):
        super().__init__()
        self.norm = chance.choice([nn.LayerNorm, nn.RMSNorm, nn.BatchNorm1d])(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.act = chance.choice([nn.GELU, nn.SiLU, nn.Tanh, nn.Softplus])()

    def forward(self, x):
        return x + self.down(self.act(self.up(self.norm(x))))


class Training:
    def __init__(self, seed, layers):
        chance = random.Random(seed)
        torch.manual_seed(seed)
        self.model = nn.Sequential(*(Layer(chance) for _ in range(layers)))
        self.make_optimizer = chance.choice([torch.optim.AdamW, torch.optim.SGD])
        self.rate, self.loss_factor, self.skipped_step, self.reset_step = 1e-3, 1, None, None

    def run(self, path, steps, dtype, level):
        """Return the outcomes, as plain PyTorch gives them."""
        model = self.model.to(dtype)
        optimizer = self.make_optimizer(model.parameters(), lr=self.rate)
        data = torch.randn(steps, 2, 32, WIDTH, generator=torch.Generator().manual_seed(0))
        outcomes, batches = {}, [tuple(pair) for pair in data.to(dtype)]
        before = copy.deepcopy(model.state_dict())
        with numprobe.record(path, model, level=level) as run:
            for step, (x, y) in enumerate(batches):
                if step == self.reset_step:
                    optimizer.state.clear()
                optimizer.zero_grad()
                (nn.functional.mse_loss(model(x), y) * self.loss_factor).backward()
                outcomes |= {(step, n): p.grad for n, p in model.named_parameters()}
                if step != self.skipped_step:
                    optimizer.step()
                run.step()
        return outcomes | {name: x - before[name] for name, x in model.state_dict().items()}


def plant_fault(training, chance, steps):
    layer = chance.choice(training.model)
    module = chance.choice([*layer.children()])
    factor = 1 + chance.choice([-1, 1]) * 10 ** chance.uniform(-3, 0)

    def change_output(change):
        module.register_forward_hook(lambda _module, _args, y: change(y))

    def scale_gradient(y):
        y.register_hook(lambda gradient: gradient * factor)

    chance.choice(
        [
            lambda: change_output(lambda y: y * factor),
            lambda: change_output(lambda y: y.roll(1, 0)),
            lambda: change_output(torch.Tensor.detach),
            lambda: change_output(lambda y: y.half().to(y.dtype) * factor),
            lambda: change_output(scale_gradient),
            lambda: setattr(layer.up, "bias", None),
            lambda: setattr(layer, "act", nn.ELU()),
            lambda: layer.down.weight.data.mul_(factor),
            lambda: setattr(training, "rate", training.rate * factor),
            lambda: setattr(training, "loss_factor", factor),
            lambda: setattr(training, "skipped_step", chance.randrange(steps)),
            lambda: setattr(training, "reset_step", chance.randrange(steps)),
        ]
    )()


def largest_error(golden, target):
    """Of the outcomes that are not all rounding in themselves."""
    errors = [
        ((target[key] if target.get(key) is not None else 0) - x).double().norm()
        / x.double().norm()
        for key, x in golden.items()
        if x.any()
    ]
    return max(errors)


@pytest.mark.parametrize("level", ["operator", "module"])
@pytest.mark.parametrize(("layers", "steps"), [(3, 3), (30, 1), (2, 20), (30, 20)])
def test_outcomes_far_beyond_rounding_are_never_passed(tmp_path, layers, steps, level):
    judged = 0
    for seed in range(1 if layers * steps > 100 else 3):
        folder = tmp_path / str(seed)
        golden = Training(seed, layers).run(folder / "golden", steps, torch.float64, level)
        healthy = Training(seed, layers).run(folder / "healthy", steps, torch.float32, level)
        numprobe.assert_equivalent(folder / "golden", folder / "healthy")
        for fault in range(2 if layers * steps > 100 else 5):
            training = Training(seed, layers)
            plant_fault(training, random.Random(f"{layers} {steps} {seed} {fault}"), steps)
            faulty = training.run(folder / str(fault), steps, torch.float32, level)
            if largest_error(golden, faulty) > 100 * largest_error(golden, healthy):
                judged += 1
                result = numprobe.compare(folder / "golden", folder / str(fault))
                assert result.verdict in ("diverged", "incomparable"), (seed, fault, str(result))
    assert judged > 0
