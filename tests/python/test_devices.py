"""The path of accelerators, taken here by tensors on the CPU."""

import pytest
import torch

import numprobe
from command import calls_of, shown
from numprobe import _native
from numprobe.torch.device.cuda import LIBRARY
from numprobe.torch.device.lane import describe_dense
from numprobe.torch.device.portable import OperatorSummarizer
from numprobe.torch.device.rows import Rows
from numprobe.torch.device.trial import agrees, first_that_works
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


def test_a_way_that_is_wrong_or_fails_is_passed_over_with_a_warning(capsys):
    ways = {
        "a missing type": lambda: OperatorSummarizer(CPU, torch.float8_e5m2),
        "a narrow type": lambda: OperatorSummarizer(CPU, torch.bfloat16),
        "a good one": lambda: OperatorSummarizer(CPU, torch.float32),
    }
    assert first_that_works(ways, CPU).dtype == torch.float32
    first, second = capsys.readouterr().err.splitlines()
    assert ("a missing type" in first, "differ from the CPU's" in second) == (True, True)


@pytest.mark.skipif(not LIBRARY.exists() or torch.cuda.is_available(), reason="nvcc, but no GPU")
def test_the_cuda_library_loads_and_says_why_it_cannot_run():
    tensor, rows = torch.ones(4), Rows.empty(1, CPU, torch.float64)
    with pytest.raises(ValueError, match=r"(?i)cuda|device"):
        _native.CudaKernel(LIBRARY).launch(describe_dense(tensor), 0, 0, 0, *rows.addresses(0))


@pytest.mark.parametrize("tensors", [False, True])
def test_a_training_is_recorded_alike_and_left_unchanged(runs, tensors):
    models = []
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        models.append(model := transformer(layers=1, dropout=0.1))
        optimizer = torch.optim.Adam(model.parameters())
        train(run, model, count=2, optimizer=optimizer, tensors=tensors, summaries=summaries)
    assert torch.equal(models[0].head.weight, models[1].head.weight)
    assert shown(runs[1])["notes"] == []
    result = numprobe.compare(*runs)
    assert (result.verdict, result.notes) == ("identical", [])
    ours, theirs = (calls_of(run, name="aten.gelu")[0]["outputs"][0] for run in runs)
    assert ours["norm"] == pytest.approx(theirs["norm"], rel=1e-6)


def test_a_fault_and_a_nan_are_named(runs, tmp_path):
    train(runs[0], transformer(layers=1))
    model = transformer(layers=1)
    model.blocks[0].act.approximate = "tanh"
    train(runs[1], model, summaries="operators")
    assert numprobe.compare(*runs).culprit.module == "blocks.0.act"
    alter_output(model.blocks[0].up, torch.log)
    train(tmp_path / "nan", model, summaries="operators", keep_nonfinite=1)
    assert numprobe.find_nan(tmp_path / "nan").culprit.op == "aten.log"


def test_the_monitor_raises_the_same_alerts(runs):
    found = []
    for run, summaries in zip(runs, ("host", "operators"), strict=True):
        model = transformer(layers=1).bfloat16()
        optimizer = torch.optim.Adam(model.parameters(), 1e-5)
        with numprobe.monitor(run, model, optimizer, summaries=summaries):
            for step in range(12):
                optimizer.zero_grad()
                loss_of(model, batch(step)).backward()
                optimizer.step()
        found.append([(a["kind"], a["name"], a["step"]) for a in numprobe.alerts(run).alerts])
    assert found[0] == found[1] != []
