import subprocess
from pathlib import Path

import mindspore as ms
import pytest
from mindspore import _c_expression, nn
from mindspore.graph import api

from numprobe.mindspore import saving

HERE = Path(__file__).parent
# With more, MindSpore's convolutions give other bits from one run to the next.
ms.device_context.cpu.op_tuning.threads_num(1)


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    """Every recording must undo its patches, however it ends."""

    def hooks():
        owners = (nn.Cell, ms.Tensor, api, api._JitExecutor, api._CellGraphExecutor, saving)
        ours = [
            name
            for owner in (*owners, api._PyNativeExecutor)
            for name, value in vars(owner).items()
            if str(getattr(value, "__module__", "")).startswith("numprobe") and callable(value)
        ]
        was_in_order = api._pynative_executor.disable_frontend_and_bprop_pipeline()
        api._pynative_executor.enable_frontend_and_bprop_pipeline()
        return ours, saving.on_save, was_in_order, _c_expression._DispatchGuardStack.depth()

    before = hooks()
    yield
    assert hooks() == before


@pytest.fixture(autouse=True)
def work_in_a_temporary_folder(tmp_path_factory, monkeypatch):
    """MindSpore leaves reports of failed compilations where it runs."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture
def runs(tmp_path):
    """Folders for a golden and a target run, named as users name them."""
    return tmp_path / "golden run", tmp_path / "目标 run"


@pytest.fixture
def graph_mode():
    ms.set_context(mode=ms.GRAPH_MODE)
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE)


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    """The folder of the runs that PyTorch recorded, in its own environment."""
    folder = tmp_path_factory.mktemp("originals")
    python = HERE.parents[1] / ".venv/bin/python"
    subprocess.run([python, HERE / "originals.py", folder], check=True)
    return folder
