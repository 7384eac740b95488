import subprocess
from pathlib import Path

import pytest
import torch

from command import torchrun


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    """Every recording must undo its hooks, however it ends."""

    def hooks():
        return (
            torch.nn.Module.__call__,
            torch.autograd.Variable._execution_engine,
            torch.Tensor.data_ptr,
            torch.autograd.function.BackwardCFunction.apply,
            torch._C._len_torch_dispatch_stack(),
        )

    before = hooks()
    yield
    assert hooks() == before


@pytest.fixture
def runs(tmp_path):
    """Folders for a golden and a target run, named as users name them."""
    return tmp_path / "golden run", tmp_path / "目标 run"


@pytest.fixture(scope="session")
def trained_on_ranks(tmp_path_factory):
    """What trainings.py leaves under torchrun."""
    folder = tmp_path_factory.mktemp("trainings")
    command = torchrun(Path(__file__).with_name("trainings.py"), folder)
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "not recorded" not in done.stderr
    return folder
