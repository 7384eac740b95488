"""Uses msprobe's smaller tools, whoever provides them. It fills the current folder.

With a folder as its argument, the converters take their input from there.
"""

import json
import os
import random
import sys
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import torch
from torch import nn

V2 = {
    "output_dir": "v2",
    "start_step": 1,
    "step_count_per_record": 2,
    "monitors": {
        "module": {"enabled": True, "targets": ["2"]},
        "weight_grad": {"enabled": True, "monitor_mbs_grad": True, "ops": ["norm", "max"]},
        "optimizer": {"enabled": True},
        "param": {"enabled": True},
    },
}
CROPS = {
    "sliced": {"slice": [{"dim": 1, "size": 4, "begin": 1, "end": -1}, {"size": 5, "end": 2}]},
    "request": {"request_id": "b"},
}


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2))


def train(model, optimizer, after_step=lambda: None):
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(2):
            model(torch.randn(3, 4)).square().mean().backward()
        optimizer.step()
        after_step()


def written(name, content):
    Path(name).write_text(json.dumps(content))
    return name


def second_monitor():
    from msprobe.core.monitor_v2.trainer import TrainerMonitorV2

    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    Path("v2").mkdir()
    monitor = TrainerMonitorV2(written("v2.json", V2), fr="pytorch")
    monitor.start(model=model, optimizer=optimizer, grad_acc_steps=2)
    train(model, optimizer, monitor.step)
    monitor.stop()


def first_monitor():
    from msprobe.pytorch import TrainerMon

    config = dict.fromkeys(["xy_distribution", "all_xy", "wg_distribution"], True)
    alert = {"rules": [{"rule_name": "AnomalyNan", "args": {"threshold": 0.5}}], "dump": True}
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    monitor = TrainerMon(written("v1.json", config | {"ops": ["norm", "max"], "alert": alert}))
    monitor.set_monitor(model, optimizer)
    train(model, optimizer)


def dump(name, section):
    from msprobe.pytorch import PrecisionDebugger

    config = {"task": "tensor", "dump_path": name, "level": "mix"}
    model = nn.Sequential(mlp())
    debugger = PrecisionDebugger(
        written("config.json", config | {"tensor": section | {"summary_mode": "md5"}})
    )
    tokens = {"a": 1, "b": 3, "c": 1} if "request_id" in section else None
    for _ in range(2):
        debugger.start(model, scheduled_tokens=tokens)
        for _ in range(2):
            model(torch.randn(5, 4, requires_grad=True)).sum().backward()
        debugger.stop()
        debugger.step()


class Attention(nn.Module):
    def forward(self, query, key):
        return query * key


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.router = Attention(), nn.Linear(4, 3)
        # msprobe's three power iterations need one singular value that stands out.
        self.router.weight.data += 5

    def forward(self, x):
        return self.router(self.attention(x, x + 1))


def features():
    from msprobe.pytorch import TrainerMon

    torch.manual_seed(0)
    model = nn.Sequential()
    model.decoder = nn.Sequential()
    model.decoder.layers = nn.Sequential(Layer())
    hooks = {"attention_hook": ["0:layers.0.attention"], "linear_hook": []}
    hooks |= {f"moe_router_{kind}_hook": ["0:layers.0.router"] for kind in ("weight", "logit")}
    config = {"recording_l2_features": True, "l2_targets": hooks, "sa_order": "b,s,h,d"}
    config |= {"squash_name": True, "param_distribution": True, "targets": {"0:layers.0": {}}}
    os.environ["MONITOR_OUTPUT_DIR"] = "features"
    optimizer = torch.optim.Adam(model.parameters())
    monitor = TrainerMon(written("features.json", config))
    monitor.set_monitor(model, optimizer, grad_acc_steps=2)
    for batches in torch.randn(3, 2, 2, 5, 3, 4) / 4:
        for batch in batches:
            model(batch).sum().backward()
        optimizer.step()


def loaded():
    """The last layer gets the input that `dump` has left, and a custom operator gets an entry."""
    from msprobe.pytorch import PrecisionDebugger

    library = torch.library.Library("own", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
    load = {"path": "whole", "modules": ["Module.0.2.Linear.forward.1"], "dump_after_load": True}
    config = {"task": "statistics", "dump_path": "loaded", "level": "mix", "statistics": {}}
    config |= {"load": load | {"step": [1]}, "custom_op_namespaces": ["own"]}
    model, debugger = nn.Sequential(mlp()), PrecisionDebugger(written("config.json", config))
    for _ in range(2):
        debugger.start(model)
        for _ in range(2):
            torch.ops.own.twice(model(torch.ones(5, 4))).sum().backward()
        debugger.stop()
        debugger.step()


def save(name, factor):
    from msprobe.core import SingleSave

    SingleSave(name)
    SingleSave.save_config({"lr": 0.1})
    x = torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0 * factor, 0.0]])
    for _ in range(2):
        SingleSave.save({"x": x, "both": [x.t(), x[: 1 + (factor > 1)]]})
        SingleSave.save({"x": x * 2})
        SingleSave.step()


def draws():
    from msprobe.pytorch import random_save

    random_save("draws")
    random.uniform(0, 1), np.random.rand(2), torch.randn(2).normal_(), torch.randn(2)


def compiled():
    from msprobe.pytorch.compile_accuracy_checker.precision_checker import PrecisionChecker

    def step(model):
        loss = model(torch.ones(3, 4)).sum()
        loss.backward()
        return loss

    model, checker = mlp(), PrecisionChecker()
    checker.wrap_by_policy(model, (nn.Linear,))
    checker.install(model)
    checker.report(checker.collect(step(model)), csv_path="compiled.csv")


def compare_packs():
    from msprobe.core.config_check import ConfigChecker

    for name, rate in (("a", 0.1), ("b", 0.2)):
        ConfigChecker(shell_path=[written("job.json", {"lr": rate})], output_zip_path=f"{name}.zip")
    ConfigChecker.compare("a.zip", "b.zip", "packs")


def command(*words):
    sys.argv = ["msprobe", *map(str, words)]
    entry_points(group="console_scripts")["msprobe"].load()()


def convert(source):
    from msprobe.core import SingleComparator
    from msprobe.pytorch.monitor.csv2tb import csv2tensorboard_by_step

    SingleComparator.compare(f"{source}/saved1", f"{source}/saved2", "compared", 1)
    csv2tensorboard_by_step(f"{source}/monitor_output", output_dirpath="events")


def convert_as_8(source):
    from msprobe.core.monitor.csv2db import CSV2DBConfig, csv2db
    from msprobe.pytorch import compare

    csv2db(CSV2DBConfig(f"{source}/monitor_output", output_dirpath="db8", step_partition=10))
    (file,) = Path(source).glob("whole/step0/*/dump.json")
    paths = {"npu_json_path": str(file), "bench_json_path": str(file)}
    compare(paths, output_path="./compared8")


def commands(source):
    """Their words, for both tools."""
    for name in ("whole", "monitor_output"):
        for flag in ("true", "false"):
            yield "data2db", "--data", f"{source}/{name}", "--db", flag, "--micro_step", flag
    for kind in ("npy", "pt"):
        yield "parse", "-d", f"{source}/atb", "-t", kind, "-o", "parsed"
    for kind in ("stats", "tensor"):
        paths = "-tp", f"{source}/atb_{kind}1", "-gp", f"{source}/atb_{kind}0"
        yield "compare", "-m", "atb", *paths, "-o", "atb_results"
    for backend in ("fsdp", "megatron"):
        paths = "-tp", f"{source}/{backend}/dump.json", "-gp", f"{source}/engine/dump.json"
        yield "compare", *paths, "--consistent_check", "--backend", backend, "-o", f"{backend}_out"
    for flag, first in {"-vc": "verl0.log", "-vv": "wanted.yaml", "-sc": "slime0.log"}.items():
        second = "slime1.log" if flag == "-sc" else "verl1.log"
        yield "config_check", flag, f"{source}/{first}", f"{source}/{second}", "-o", f"logs{flag}"


def scalars(folder):
    """As TensorBoard itself reads them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    found = {}
    for run in Path(folder).glob("rank*/*"):
        events = EventAccumulator(str(run)).Reload()
        for tag in events.Tags()["scalars"]:
            found[f"{run.name} {tag}"] = [(one.step, one.value) for one in events.Scalars(tag)]
    return found


def main(source=None, version="26"):
    if version == "8":
        return convert_as_8(source)
    from msprobe_dumps import import_for_children, in_child

    import_for_children()
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # Its imports take seconds, and each child would repeat them.
    for work in (second_monitor, features, draws, compiled):
        in_child(work)
    for name, section in CROPS.items():
        in_child(dump, name, section)
    in_child(dump, "whole", {})
    in_child(loaded)
    in_child(save, "saved1", 1)
    in_child(save, "saved2", 1.005)
    if source is None:
        in_child(first_monitor)
        convert_as_8(".")
        in_child(compare_packs)
        return convert(".")
    convert(source)
    import msprobe.msprobe  # noqa: F401

    for words in commands(source):
        in_child(command, *words)
    from msprobe.core.monitor import anomaly_processor

    sys.argv = ["", "-d", f"{source}/monitor_output/anomaly_detected", "-o", ".", "-k", "99"]
    anomaly_processor._anomaly_analyse()
    return written("scalars.json", [scalars(f"{source}/events"), scalars("events")])


if __name__ == "__main__":
    main(*sys.argv[1:])
