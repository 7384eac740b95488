"""Uses msprobe's monitor, gradient probe and configuration check, whoever provides them."""

import json
import random
from pathlib import Path

import torch
from torch import nn

MONITOR = {
    "ops": ["norm", "min", "max", "mean", "nans", "zeros"],
    "alert": {"rules": [{"rule_name": "AnomalyNan", "args": {"threshold": 3}}], "dump": True},
    **dict.fromkeys(["xy_distribution", "all_xy", "wg_distribution", "mv_distribution"], True),
    **dict.fromkeys(["param_distribution", "mg_direction"], True),
    "squash_name": False,
}


def train(prepare, seed=0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2))
    optimizer = torch.optim.Adam(model.parameters())
    random.randint(0, 1)
    prepare(model, optimizer)
    torch.manual_seed(seed)
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(2):
            model(torch.randn(3, 4)).square().mean().backward()
        optimizer.step()


def monitor(model, optimizer):
    Path("monitor.json").write_text(json.dumps(MONITOR))
    watcher = TrainerMon("monitor.json", params_have_main_grad=False)
    watcher.set_monitor(model, optimizer=optimizer, grad_acc_steps=2)


def probe(name, level, seed=0):
    config = {"task": "grad_probe", "dump_path": name, "grad_probe": {"grad_level": level}}
    Path("probe.json").write_text(json.dumps(config | {"rank": [], "step": [1, 2]}))
    train(lambda model, _: PrecisionDebugger("probe.json").monitor(model), seed)


def pack():
    Path("job.yaml").write_text("model: {hidden: 4}\nlr: 0.001\n")
    ConfigChecker.apply_patches("pytorch")
    train(lambda model, _: ConfigChecker(model, ["job.yaml"], "pack.zip", "pytorch"))


if __name__ == "__main__":
    from msprobe.core.config_check import ConfigChecker
    from msprobe.core.grad_probe.grad_compare import GradComparator
    from msprobe.pytorch import PrecisionDebugger, TrainerMon

    from msprobe_dumps import import_for_children, in_child

    import_for_children()
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # Its imports take seconds, and each child would repeat them.
    in_child(train, monitor)
    for arguments in (("L0", "L0"), ("L2", "L2"), ("other", "L1", 1)):
        in_child(probe, *arguments)
    GradComparator.compare_distributed("L2", "other", "similar")
    in_child(pack)
