"""What has to work on every supported PyTorch and Python. `./run versions` runs it on each."""

import math

import pytest
import torch
from torch import distributed, nn

import numprobe
from command import calls_of, shown
from numprobe.torch import versions
from toys import alter_output, train, transformer

IN_FULL = versions.VERSION >= (2, 6)


def trained(path, model, **options):
    return train(path, model, count=2, optimizer=torch.optim.AdamW(model.parameters()), **options)


@pytest.mark.parametrize("level", ["operator", "module"])
def test_runs_are_recorded_and_compared(runs, level):
    golden = trained(runs[0], transformer(), level=level, overwrite=True)
    assert shown(golden)["notes"] == []
    for verdict, model in (("identical", transformer()), ("equivalent", transformer().double())):
        target = trained(runs[1], model, level=level, overwrite=True)
        assert numprobe.compare(golden, target).verdict == verdict
    model = transformer()
    model.blocks[1].act = nn.GELU("tanh")
    culprit = numprobe.compare(golden, trained(runs[1], model, level=level, overwrite=True)).culprit
    assert culprit.module == "blocks.1.act"
    assert level == "module" or culprit.op == "aten.gelu"


def test_a_nan_is_traced(tmp_path):
    model = transformer()
    alter_output(model.blocks[1].up, lambda x: x.sqrt())
    assert numprobe.find_nan(train(tmp_path, model)).culprit.op == "aten.sqrt"


def test_the_precision_of_kernels_is_stated_and_the_observer_is_used(tmp_path):
    trace = (train(tmp_path, transformer()) / "rank0.trace").read_bytes()
    assert b"matmul precision" in trace
    assert (b"dispatch mode" not in trace) == IN_FULL


def test_a_healthy_run_passes_check_or_the_version_is_named(tmp_path):
    run = train(tmp_path, transformer(layers=1))
    if IN_FULL:
        assert numprobe.check(run).verdict == "passed"
    else:
        with pytest.raises(ValueError, match=r"check needs PyTorch 2\.6 or later"):
            numprobe.check(run)


def test_a_collective_has_its_reduction_and_its_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        with numprobe.record(tmp_path / "run"):
            distributed.all_reduce(torch.full((3,), math.pi), distributed.ReduceOp.MAX)
    finally:
        distributed.destroy_process_group()
    (call,) = calls_of(tmp_path / "run", kind="collective")
    scalars = {one["name"]: one.get("scalar") for one in call["inputs"]}
    assert (scalars["reduce_op"], scalars["group"]) == ("'max'", "[0]")


def test_an_unsupported_version_gets_one_sentence(monkeypatch):
    monkeypatch.setattr(versions, "VERSION", (2, 0))
    with pytest.raises(
        ValueError, match=r"^numprobe needs PyTorch 2\.1 or later, and this is \S+$"
    ):
        versions.refuse_unsupported()
