"""`numprobe.monitor` on real short trainings."""

import copy
import json
import subprocess

import psutil
import pytest
import torch
from torch import nn

import numprobe
from command import PROGRAM, numprobe_command, shown, strict_json
from msprobe_dumps import MSPROBE_PYTHON, csv_rows
from toys import alter_output, batch, loss_of, transformer
from trainings import fit, watched


def first_alert(run):
    alert = numprobe.alerts(run).alerts[0]
    return alert["kind"], alert["step"], alert["name"]


def rows_of(run, **fields):
    numprobe_command("monitor", run, "--csv", run / "all.csv")
    rows = csv_rows(run / "all.csv")
    return [row for row in rows if all(row[key] == str(value) for key, value in fields.items())]


def cnn():
    torch.manual_seed(0)
    layers = nn.Embedding(50, 12), nn.Conv1d(12, 12, 3, padding=1), nn.BatchNorm1d(12), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(12, 50))


@pytest.mark.parametrize("kind", ["adam", "sgd"])
def test_a_healthy_training_raises_no_alert_and_keeps_its_bits(tmp_path, capfd, kind):
    def run(monitor):
        model = transformer(layers=1, dropout=0.1) if kind == "adam" else cnn()
        rule = torch.optim.AdamW if kind == "adam" else torch.optim.SGD
        optimizer = rule(model.parameters(), 3e-3 if kind == "adam" else 0.1)
        with monitor(model, optimizer):
            warm_then_cut = torch.optim.lr_scheduler.LambdaLR(
                optimizer, lambda step: min(step / 50, 1) * (0.1 if step > 300 else 1)
            )
            fit(model, optimizer, 500, before=lambda step: step and warm_then_cut.step())
        return [tensor.tolist() for tensor in (*model.parameters(), torch.rand(1))]

    weights = run(lambda *both: numprobe.monitor(tmp_path, *both, watch="all"))
    assert weights == run(lambda *_: torch.enable_grad())
    health = numprobe.alerts(tmp_path)
    assert (health.verdict, health.coverage["steps"], health.notes) == ("healthy", 500, []), health
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("factor", [10, 100])
def test_a_learning_rate_spike(tmp_path, factor):
    model = transformer()
    rest = [p for p in model.parameters() if p is not model.head.weight]
    optimizer = torch.optim.AdamW([{"params": [model.head.weight]}, {"params": rest}], 1e-3)

    def spike(step):
        optimizer.param_groups[0]["lr"] = 1e-3 * (factor if step == 15 else 1)

    watched(tmp_path, model, 20, optimizer, {"before": spike})
    assert first_alert(tmp_path) == ("spike", 15, "head.weight")
    done = numprobe_command("monitor", tmp_path, "--json", "-")
    culprit = strict_json(done.stdout)["culprit"]
    assert (done.returncode, culprit["module"], culprit["phase"]) == (1, "head", "optimizer")
    assert "learning rate jumped" in culprit["reason"]


@pytest.mark.parametrize(
    ("factor", "kind"), [(1e3, "spike"), (1e-5, "collapse"), (0, "dead-gradient")]
)
def test_a_gradient_that_jumps(tmp_path, factor, kind):
    model = transformer()
    weight = model.blocks[1].up.weight
    watched(tmp_path, model, 20, hooks={"after": lambda s: s >= 10 and weight.grad.mul_(factor)})
    assert first_alert(tmp_path) == (kind, 10, "blocks.1.up.weight")


def test_layers_that_are_never_updated(tmp_path):
    model = transformer()
    model.blocks[0].up.requires_grad_(False)
    given = [p for p in model.parameters() if p is not model.head.bias]

    def freeze(step):
        model.blocks[2].down.weight.requires_grad_(step < 6)

    watched(tmp_path, model, optimizer=torch.optim.Adam(given), hooks={"before": freeze})
    alerts = numprobe.alerts(tmp_path).alerts
    assert {alert["kind"] for alert in alerts} == {"never-updated"}
    assert [(alert["step"], alert["parameter"]) for alert in alerts] == [
        (0, "blocks.0.up.weight"),
        (0, "blocks.0.up.bias"),
        (0, "head.bias"),
        (6, "blocks.2.down.weight"),
    ]
    assert "was not given it" in alerts[2]["reason"]
    watched(tmp_path, model, exclude="blocks.0", ignore="never-updated", overwrite=True)
    assert numprobe.alerts(tmp_path).verdict == "healthy"


def test_adam_in_pure_bfloat16_loses_its_updates(runs):
    for run, dtype in zip(runs, (torch.float32, torch.bfloat16), strict=True):
        model = transformer().to(dtype)
        watched(run, model, optimizer=torch.optim.Adam(model.parameters(), 1e-5))
    assert numprobe.alerts(runs[0]).verdict == "healthy"
    assert first_alert(runs[1]) == ("lost-update", 0, "embed.weight")


def test_an_alert_switches_recording_on(tmp_path, capfd):
    model = transformer()

    def poison(step):
        if step == 3:
            alter_output(model.blocks[1].up, lambda y: y + (y * 0).sqrt())

    watched(tmp_path, model, 7, hooks={"before": poison}, watch="all", record_on_alert=2)
    assert first_alert(tmp_path) == ("non-finite", 3, "blocks.1.up:input")
    assert "step 3, rank 0: The activation gradient of" in capfd.readouterr().err
    assert shown(tmp_path / "recording4")["steps"] == [4, 5]
    assert numprobe.find_nan(tmp_path / "recording4").verdict == "found"


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_a_scaler_skips_are_no_alert(tmp_path, fused):
    model, scaler = transformer(), torch.amp.GradScaler("cpu", 2.0**24, backoff_factor=2**-8)
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    with numprobe.monitor(tmp_path, model, optimizer, watch="all") as monitor:
        for step in range(8):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                scaler.scale(loss_of(model, batch(step))).backward()
            scaler.step(optimizer)
            scaler.update()
            monitor.step()
    health = numprobe.alerts(tmp_path)
    assert (health.verdict, health.coverage["steps"]) == ("healthy", 8), health
    assert "did not step in step 0," in health.notes[0]


def test_figures_are_those_of_the_tensors(tmp_path):
    model = nn.Sequential(nn.Linear(40, 30, bias=False))
    optimizer = torch.optim.Adam(model.parameters())
    weight, before = model[0].weight, model[0].weight.detach().clone()
    torch.manual_seed(0)
    x = torch.randn(2, 50, 40) * 10 ** torch.randint(-9, 6, (50, 40)).float()
    with numprobe.monitor(tmp_path, model, optimizer, watch="all", bounds=[-1, 0, 1], ranges=True):
        for part in x:
            model(part).sum().backward()
        optimizer.step()
    (row,) = rows_of(tmp_path, name="0:input", micro_step=1)
    assert float(row["(-1, 0]"]) == pytest.approx(((x[1] > -1) & (x[1] <= 0)).double().mean())
    for name, dtype in (("fp16", torch.float16), ("fp8_e5m2", torch.float8_e5m2)):
        narrow = x[1].to(dtype).float()
        assert float(row[f"{name}_overflow"]) == pytest.approx(narrow.isinf().double().mean())
        assert float(row[f"{name}_underflow"]) == pytest.approx((narrow == 0).double().mean())
    assert len(rows_of(tmp_path, quantity="unreduced_gradient")) == 2
    tensors = {
        "gradient": weight.grad,
        "moment": optimizer.state[weight]["exp_avg"],
        "weight": weight,
    }
    for quantity, tensor in tensors.items():
        row = rows_of(tmp_path, quantity=quantity)[0]
        assert float(row["norm"]) == pytest.approx(tensor.norm().item(), rel=1e-5)
    ratio = ((weight - before).norm() / weight.norm()).item()
    assert float(row["update_ratio"]) == pytest.approx(ratio, rel=0.3)

    numprobe_command("monitor", tmp_path, "--tensorboard", tmp_path / "board")
    load = (
        "from tensorboard.backend.event_processing.event_accumulator import *; import json, sys;"
        "e = EventAccumulator(sys.argv[1]).Reload();"
        "print(json.dumps([e.Scalars('weight/0.weight/norm')[0].value,"
        "e.Histograms('gradient/0.weight')[0].histogram_value.bucket]))"
    )
    printed = subprocess.check_output([MSPROBE_PYTHON, "-c", load, tmp_path / "board/rank0"])
    norm, buckets = json.loads(printed)
    assert (norm, sum(buckets)) == (pytest.approx(weight.norm().item()), 1200)


def test_main_grad_closures_and_a_monitor_without_its_optimizer(tmp_path):
    model = nn.Linear(4, 1, bias=False)
    model.weight.main_grad = torch.full((1, 4), 10.0)
    optimizer = torch.optim.SGD(model.parameters())

    def closure():
        model(torch.ones(4)).backward()
        model.weight.main_grad += model.weight.grad

    with numprobe.monitor(tmp_path, model, watch=["gradients", "unreduced_gradients"]):
        optimizer.step(closure)
        copy.deepcopy(model)
    assert [float(row["mean"]) for row in rows_of(tmp_path)] == [11, 11]


def test_a_running_monitor_is_read_and_steered(tmp_path):
    model, seen = transformer(), {}
    optimizer = torch.optim.Adam(model.parameters())
    flags = {4: ["--pause"], 7: ["--resume"], 9: ["--record", 1]}

    def steer(step):
        if step in flags:
            assert numprobe_command("monitor", tmp_path, *flags[step]).returncode == 0
        if step == 3:
            seen["early"] = numprobe.alerts(tmp_path)
        if step == 12:
            model.head.bias.requires_grad_(False)

    with numprobe.monitor(tmp_path, model, optimizer, every=2, include="head"):
        follower = subprocess.Popen([PROGRAM, "monitor", tmp_path, "-f"], stdout=subprocess.PIPE)
        fit(model, optimizer, 14, steer)
    assert b"head.bias is never updated" in follower.communicate(timeout=60)[0]
    assert (seen["early"].verdict, seen["early"].coverage["steps"]) == ("healthy", 2)
    rows = rows_of(tmp_path, quantity="weight", name="head.weight")
    assert [int(row["step"]) for row in rows] == [0, 2, 4, 8, 10, 12]
    assert shown(tmp_path / "recording11")["steps"] == [11]
    assert "not being written" in numprobe_command("monitor", tmp_path, "--pause").stderr


def test_memory_is_flat_over_many_steps(tmp_path):
    model = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    model(torch.ones(8)).sum().backward()
    sizes = []
    with numprobe.monitor(tmp_path, model, optimizer):
        for step in range(10_000):
            optimizer.step()
            if step in (1000, 9999):
                sizes.append(psutil.Process().memory_info().data)
    assert sizes[1] - sizes[0] < 2**20


@pytest.mark.parametrize("options", [{"watch": "grads"}, {"bounds": [1, 0]}, {"every": 0}])
def test_a_wrong_option_is_named_before_anything_is_written(tmp_path, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} takes"):
        numprobe.monitor(tmp_path / "run", transformer(), **options)
    assert not (tmp_path / "run").exists()


def test_ranks(trained_on_ranks):
    ddp, fsdp = trained_on_ranks / "ddp", trained_on_ranks / "fsdp"
    for run in (ddp, fsdp):
        assert numprobe.alerts(run).verdict == "healthy", numprobe.alerts(run)

    def checksums(run, quantity):
        rows = rows_of(run, quantity=quantity, name="blocks.0.up.weight", step=0)
        return [row["checksum"] for row in rows]

    assert len(set(checksums(ddp, "unreduced_gradient"))) == 2
    assert checksums(fsdp, "unreduced_gradient") == checksums(ddp, "unreduced_gradient")
    assert len(set(checksums(ddp, "gradient"))) == 1
    assert rows_of(fsdp, quantity="communication")
    assert numprobe.compare(ddp, fsdp).verdict in ("identical", "equivalent")

    unsynchronised = trained_on_ranks / "unsynchronised"
    assert first_alert(unsynchronised) == ("replicas", 4, "blocks.1.norm.weight")
    assert len(numprobe.alerts(unsynchronised).alerts) == 1
    assert (
        len({row["checksum"] for row in rows_of(unsynchronised, step=0, name="all_reduce:output")})
        == 1
    )
    culprit = numprobe.alerts(trained_on_ranks / "nan").culprit
    assert (culprit.step, culprit.rank, culprit.module) == (3, 1, "blocks.1.up")


def test_clipping_does_not_hide_which_gradient_is_wrong(runs):
    for run, factor in zip(runs, (1, 2), strict=True):
        model = transformer()

        def clip(step, model=model, factor=factor):
            model.blocks[0].up.weight.grad *= factor if step >= 5 else 1
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)

        watched(run, model, hooks={"after": clip})
    culprit = numprobe.compare(*runs).culprit
    assert (culprit.step, culprit.parameter) == (5, "blocks.0.up.weight")


def autocast():
    return torch.autocast("cpu", torch.bfloat16)


def nudged(model):
    for parameter in model.parameters():
        parameter.data *= 1 + 2**-23
    return model


@pytest.mark.parametrize("build", [transformer, cnn])
def test_two_trainings_that_differ_by_noise(tmp_path, build):
    golden = watched(tmp_path / "golden", build(), 40, directions=True)
    assert numprobe.compare(golden, watched(tmp_path / "same", build(), 40)).verdict == "identical"
    numprobe.assert_equivalent(golden, watched(tmp_path / "nudged", nudged(build()), 40))
    mixed = watched(tmp_path / "mixed", build(), 40, hooks={"around": autocast}, directions=True)
    result = numprobe.assert_equivalent(golden, mixed, calls=True)
    row = next(row for row in result.parameters if row["shape"] in ([50, 32], [50, 12]))
    assert row["cosine"] > 0.99 and 0.9 < row["sign_agreement"] <= 1


@pytest.mark.parametrize("fault", ["gradient", "forward", "rate", "decay", "weight"])
def test_two_trainings_that_part(runs, fault):
    watched(runs[0], transformer())
    model = nudged(transformer())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    weight = model.blocks[1].down.weight
    weight.data *= 1.001 if fault == "weight" else 1

    def before(step):
        if step == 6 and fault == "forward":
            model.blocks[0].norm.eps = 1e-2
        elif step == 6 and fault != "gradient":
            optimizer.param_groups[0].update(
                {"lr": 2e-3} if fault == "rate" else {"weight_decay": 1}
            )

    def after(step):
        weight.grad *= 1.05 if step >= 6 and fault == "gradient" else 1

    watched(runs[1], model, optimizer=optimizer, hooks={"before": before, "after": after})
    culprit = numprobe.compare(*runs).culprit
    phase = {"weight": "forward", "rate": "optimizer", "decay": "optimizer"}.get(fault, "backward")
    assert (culprit.step, culprit.phase) == (0 if fault == "weight" else 6, phase)
    assert fault not in ("gradient", "weight") or culprit.parameter == "blocks.1.down.weight"
