"""The path of accelerators, taken here by tensors on the CPU."""

import math
import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import numprobe
from command import calls_of, shown
from numprobe import _native
from numprobe.adapter import Shard
from numprobe.device.portable import PortableLane
from numprobe.device.trial import first_that_works
from numprobe.torch.device.cuda import LIBRARY
from numprobe.torch.device.portable import TorchArrays
from numprobe.torch.device.queue import TorchQueue
from numprobe.torch.device.rows import Rows
from numprobe.torch.device.trial import agrees
from numprobe.torch.memory import describe_dense
from numprobe.torch.tensors import TorchBridge
from summary_cases import DTYPES, cases_of
from toys import alter_output, batch, loss_of, train, transformer

CPU = torch.device("cpu")


def lane(piece=1 << 22, arrays=TorchArrays):
    return PortableLane(arrays(CPU, None), piece)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operators_give_the_summary_of_the_native_kernel(dtype):
    for tensor, shard in cases_of(dtype):
        assert agrees(lane(), tensor, CPU, shard), (tensor.stride(), shard)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("seed", range(12))
def test_a_large_tensor_of_any_layout_and_content_gets_the_same_summary(dtype, seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    shape = [chance.choice(sizes) for sizes in ((1, 3, 8), (64, 256, 301), (128, 640, 777))]
    tensor = torch.randn(shape).relu() * chance.choice([1, 1, 1, 0, 1e-20, -50])
    if seed % 3 == 0:
        tensor[0, 5, :4] = torch.tensor([math.nan, math.inf, -math.inf, torch.finfo(dtype).min])
    tensor = tensor.to(dtype).permute(chance.choice([(0, 1, 2), (1, 0, 2), (2, 1, 0)]))
    offset = [chance.choice([0, 0, 5, 64]) for _ in range(3)]
    whole = [
        size + at + chance.choice([0, 64]) for size, at in zip(tensor.shape, offset, strict=True)
    ]
    for shard in (None, Shard(whole, offset, False)):
        for piece in (1 << 22, 1 << 16):
            assert agrees(lane(piece), tensor, CPU, shard), (tensor.shape, shard, piece)


@pytest.mark.parametrize(("size", "most"), [(100, 1.1), (1_000_003, 12)])
def test_a_tensor_takes_few_kernels_of_types_that_ascend_has(size, most):
    kernels, own = [], lane()

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if not operator.is_view and "empty" not in str(operator):
                kernels.append(result[0] if isinstance(result, tuple) else result)
            return result

    tensor = torch.randn(size).bfloat16()
    assert agrees(own, tensor, CPU)
    with Count():
        for ticket in range(48):
            own.submit(ticket, tensor, describe_dense(tensor), 0)
        assert len([*own.collect(waits=True)]) == 48
    assert len(kernels) <= 48 * most
    assert torch.float64 not in {result.dtype for result in kernels}


def test_a_way_that_is_wrong_or_fails_is_passed_over_with_a_warning(capsys):
    class Lacking(TorchArrays):
        def statistics(self, rows):
            raise NotImplementedError

    class Narrow(TorchArrays):
        def byte_products(self, groups, factors):
            return super().byte_products(groups, factors).bfloat16().long()

    ways = {"a lacking one": Lacking, "a narrow one": Narrow, "a good one": TorchArrays}
    found = first_that_works(
        ways, CPU, torch.tensor, lambda way, x, at: agrees(lane(arrays=way), x, CPU, at)
    )
    assert found is TorchArrays
    first, second = capsys.readouterr().err.splitlines()
    assert ("a lacking one" in first, "differ from the CPU's" in second) == (True, True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu runs it")
def test_the_cuda_library_loads_and_says_why_it_cannot_run():
    tensor, rows = torch.ones(4), Rows.empty(1, CPU)
    kernel = _native.CudaKernel(LIBRARY)
    with pytest.raises(ValueError, match=r"(?i)cuda|device"):
        kernel.launch(describe_dense(tensor), 0, 0, 0, *rows.addresses(0))


def outline_of(run):
    """The calls of the first step and their edges, without the figures that are rounded."""
    calls = calls_of(run)
    for slot in (slot for call in calls for slot in (*call["inputs"], *call["outputs"])):
        for key in ("mean", "norm", *(["scalar"] if slot["name"] == "update" else [])):
            slot.pop(key, None)
    return calls


@pytest.fixture
def waits(monkeypatch):
    """Gets an item each time the host waits for the device."""
    seen, collect, to_host = [], TorchQueue.collect, TorchBridge.to_host
    monkeypatch.setattr(
        TorchQueue, "collect", lambda self, waits: seen.extend([1] * waits) or collect(self, waits)
    )
    monkeypatch.setattr(TorchBridge, "to_host", lambda self, x: seen.append(1) or to_host(self, x))
    return seen


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tensors": True},
        {"level": "module"},
        {"level": "module", "tensors": True},
        {"reread": True},
    ],
    ids=str,
)
def test_a_training_is_recorded_alike_with_one_wait_a_step(runs, waits, options):
    models = []
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        models.append(model := transformer(layers=1, dropout=0.1))
        model.blocks[0].act = torch.nn.Sequential(torch.nn.Identity(), torch.nn.ReLU(inplace=True))
        optimizer = torch.optim.Adam(model.parameters())
        train(run, model, count=2, optimizer=optimizer, summaries=summaries, **options)
    assert len(waits) == 2
    assert torch.equal(models[0].head.weight, models[1].head.weight)
    assert shown(runs[1])["notes"] == []
    result = numprobe.compare(*runs)
    assert (result.verdict, result.notes) == ("identical", [])
    assert outline_of(runs[1]) == outline_of(runs[0])


def test_a_write_that_bypasses_the_framework_is_noticed_without_a_wait(tmp_path, waits):
    x = torch.ones(100)
    with numprobe.record(tmp_path, reread=True, summaries="operators"):
        x.neg()
        x.numpy()[3] = 7
        x.neg()
    assert [call["inputs"][0]["max"] for call in calls_of(tmp_path, name="aten.neg")] == [1, 7]
    assert len(waits) == 1


def test_summaries_are_taken_inside_transforms(runs, capfd):
    model = torch.nn.Linear(4, 2)
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        with numprobe.record(run, model, level="module", summaries=summaries):
            torch.func.grad(lambda x: model(x).sum())(torch.ones(4))
    assert outline_of(runs[1]) == outline_of(runs[0]) != []
    assert "slower" not in capfd.readouterr().err


def test_a_fault_and_a_nan_are_named(runs, tmp_path):
    train(runs[0], transformer(layers=1))
    model = transformer(layers=1)
    model.blocks[0].act.approximate = "tanh"
    train(runs[1], model, summaries="operators")
    assert numprobe.compare(*runs).culprit.module == "blocks.0.act"
    alter_output(model.blocks[0].up, torch.log)
    train(tmp_path / "nan", model, summaries="operators", keep_nonfinite=1)
    assert numprobe.find_nan(tmp_path / "nan").culprit.op == "aten.log"


@pytest.mark.parametrize("options", [{}, {"bounds": [-0.01, 0, 0.01], "directions": True}], ids=str)
def test_the_monitor_sees_the_same_with_one_wait_a_step(runs, waits, options):
    found = []
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        model = transformer(layers=1).bfloat16()
        optimizer = torch.optim.Adam(model.parameters(), 1e-5)
        with numprobe.monitor(run, model, optimizer, summaries=summaries, **options):
            for step in range(11):
                optimizer.zero_grad()
                loss_of(model, batch(step)).backward()
                optimizer.step()
        found.append([(a["kind"], a["name"], a["step"]) for a in numprobe.alerts(run).alerts])
    assert found[0] == found[1] != []
    assert outline_of(runs[1]) == outline_of(runs[0])
    assert len(waits) == 11
