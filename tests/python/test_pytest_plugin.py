"""The fixture golden_trace."""

import pytest

pytest_plugins = ["pytester"]

TESTS = """
import os, pytest, torch

@pytest.mark.parametrize("name", ["a/b", "a:b"])
def test_model(golden_trace, name):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
    x = torch.linspace(0, len(name) + ord(name[1]) / 50, 16).reshape(4, 4)
    for scale in (1, float(os.environ.get("SCALE", 2))):
        with golden_trace(model) as run:
            for _ in range(int(os.environ.get("STEPS", 2))):
                model(x * scale)
                run.step()
            assert "RAISES" not in os.environ
"""


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_model=TESTS)
    return lambda *flags: pytester.runpytest_inprocess("-p", "numprobe.pytest_plugin", *flags)


def test_a_trace_is_made_by_the_flag_alone_and_a_change_fails(run, pytester, monkeypatch):
    missing = run()
    missing.assert_outcomes(failed=2)
    assert "does not exist yet. Make it: pytest --update-golden" in missing.stdout.str()
    run("--update-golden").assert_outcomes(passed=2)
    assert len([*(pytester.path / "golden/test_model").iterdir()]) == 4
    run().assert_outcomes(passed=2)

    monkeypatch.setenv("SCALE", "3")
    changed = run()
    changed.assert_outcomes(failed=2)
    assert "DIVERGED" in changed.stdout.str()
    run("--update-golden").assert_outcomes(passed=2)
    run().assert_outcomes(passed=2)


def test_a_block_that_raises_replaces_nothing(run, monkeypatch):
    run("--update-golden").assert_outcomes(passed=2)
    with monkeypatch.context() as changed:
        changed.setenv("RAISES", "1")
        run("--update-golden").assert_outcomes(failed=2)
    run().assert_outcomes(passed=2)


def test_fewer_steps_fail(run, monkeypatch):
    run("--update-golden").assert_outcomes(passed=2)
    monkeypatch.setenv("STEPS", "1")
    result = run()
    result.assert_outcomes(failed=2)
    assert "lacks step 1" in result.stdout.str()
