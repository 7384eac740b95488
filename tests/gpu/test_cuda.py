"""What needs a CUDA device. `./run gpu` runs it; without a device it fails."""

import pytest
import torch

import numprobe
from command import calls_of, shown
from numprobe.device.portable import PortableLane
from numprobe.torch.device.cuda import CudaSummarizer
from numprobe.torch.device.lane import KernelLane
from numprobe.torch.device.portable import TorchArrays
from numprobe.torch.device.trial import agrees
from summary_cases import DTYPES, cases_of

GPU = torch.device("cuda", 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_both_ways_give_the_summary_of_the_cpu(dtype):
    stream = torch.cuda.current_stream()
    for summarizer in (
        KernelLane(CudaSummarizer(GPU), stream),
        PortableLane(TorchArrays(GPU, stream)),
    ):
        for tensor, shard in cases_of(dtype):
            assert agrees(summarizer, tensor, GPU, shard), (tensor.stride(), shard)
        assert agrees(summarizer, torch.randn(5_000_001).abs().to(dtype), GPU)
        assert agrees(summarizer, torch.randn(2, 300, 4, 64).abs().to(dtype).transpose(1, 2), GPU)


@pytest.mark.parametrize("options", [{}, {"tensors": True}, {"reread": True}], ids=str)
def test_a_step_is_recorded_as_from_the_host_with_no_wait(tmp_path, capfd, options):
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU()).to(GPU)
    x = torch.randn(256, 512, device=GPU).t()
    for summaries, on_wait in (("host", "default"), ("auto", "error")):
        model.zero_grad()
        with numprobe.record(tmp_path / summaries, model, summaries=summaries, **options):
            x.neg()  # The trial at first use does wait.
            torch.cuda.set_sync_debug_mode(on_wait)
            try:
                model(x).sum().backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert numprobe.compare(tmp_path / "host", tmp_path / "auto").verdict == "identical"
    assert "numprobe" not in capfd.readouterr().err


def test_streams_that_reuse_memory_keep_their_values_apart(tmp_path):
    streams = [torch.cuda.Stream() for _ in range(3)]
    with numprobe.record(tmp_path):
        for number in range(600):
            with streams[number % 3]:
                torch.full((1 << 20,), float(number), device=GPU)
    maxima = [call["outputs"][0]["max"] for call in calls_of(tmp_path, name="aten.full")]
    assert maxima == list(range(600))


def test_a_graph_is_captured_unharmed_and_counted_as_a_gap(tmp_path):
    x, graph = torch.ones(8, device=GPU), torch.cuda.CUDAGraph()
    with numprobe.record(tmp_path):
        x.neg()
        with torch.cuda.graph(graph):
            y = x * 3
        x.fill_(2)
        graph.replay()
    assert y.tolist() == [6] * 8
    assert "CUDA graph" in " ".join(shown(tmp_path)["notes"])
