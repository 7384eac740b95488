"""The path of accelerators, taken here by tensors on the CPU."""

import pytest
import torch

import numprobe
from command import calls_of, shown
from numprobe import _native
from numprobe.device.trial import first_that_works
from numprobe.torch.device.cuda import LIBRARY
from numprobe.torch.device.portable import OperatorSummarizer
from numprobe.torch.device.queue import TorchQueue
from numprobe.torch.device.rows import Rows
from numprobe.torch.device.trial import agrees
from numprobe.torch.memory import describe_dense
from numprobe.torch.tensors import TorchBridge
from summary_cases import DTYPES, cases_of
from toys import alter_output, batch, loss_of, train, transformer

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operators_give_the_summary_of_the_native_kernel(dtype):
    summarizers = [OperatorSummarizer(CPU, torch.float64, piece) for piece in (1 << 20, 1000)]
    if dtype.is_floating_point and dtype.itemsize <= 4:
        summarizers.append(OperatorSummarizer(CPU, torch.float32))
    for tensor, shard in cases_of(dtype):
        for summarizer in summarizers:
            assert agrees(summarizer, tensor, CPU, shard), (tensor.stride(), shard)


def test_a_tensor_may_have_more_pieces_than_a_batch_has_rows():
    assert agrees(OperatorSummarizer(CPU, torch.float64, 2), torch.arange(1100.0), CPU)


def test_a_way_that_is_wrong_or_fails_is_passed_over_with_a_warning(capsys):
    ways = {
        "a missing type": lambda: OperatorSummarizer(CPU, torch.float8_e5m2),
        "a narrow type": lambda: OperatorSummarizer(CPU, torch.bfloat16),
        "a good one": lambda: OperatorSummarizer(CPU, torch.float32),
    }
    found = first_that_works(ways, CPU, torch.tensor, lambda way, x, at: agrees(way, x, CPU, at))
    assert found.dtype == torch.float32
    first, second = capsys.readouterr().err.splitlines()
    assert ("a missing type" in first, "differ from the CPU's" in second) == (True, True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu runs it")
def test_the_cuda_library_loads_and_says_why_it_cannot_run():
    tensor, rows = torch.ones(4), Rows.empty(1, CPU, torch.float64)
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
