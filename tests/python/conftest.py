import pytest
import torch


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    """Every recording must undo its hooks, however it ends."""

    def hooks():
        return (
            torch.nn.Module.__call__,
            torch.autograd.Variable._execution_engine,
            torch._C._len_torch_dispatch_stack(),
        )

    before = hooks()
    yield
    assert hooks() == before


@pytest.fixture
def runs(tmp_path):
    """Folders for a golden and a target run, named as users name them."""
    return tmp_path / "golden run", tmp_path / "目标 run"
