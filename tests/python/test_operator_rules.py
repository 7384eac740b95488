"""What a user says of an operator reaches the native program through the trace."""

import pytest
import torch

import numprobe
from command import numprobe_command

FAULT = {"gain": 1.0}


def operator(name):
    @torch.library.custom_op(f"rules::{name}", mutates_args=())
    def kernel(x: torch.Tensor) -> torch.Tensor:
        return torch.tanh(x) * FAULT["gain"]

    return kernel


def record(path, kernel, gain, inside=lambda: None):
    FAULT["gain"] = gain
    x = torch.linspace(-2, 2, 512)
    with numprobe.record(path, overwrite=True):
        inside()
        kernel(x)


@pytest.mark.parametrize("when", ["before", "inside"])
def test_a_rule_narrows_the_margin_of_an_unknown_operator(runs, when):
    golden, target = runs
    kernel, gain = operator(when), 1 + 3e-6
    record(golden, kernel, 1)
    record(target, kernel, gain)
    assert numprobe_command("compare", golden, target).returncode == 0

    def describe():
        numprobe.operator_rule(f"rules::{when}", like="tanh")

    if when == "before":
        describe()
    record(target, kernel, gain, describe if when == "inside" else lambda: None)
    done = numprobe_command("compare", golden, target)
    assert (done.returncode, f"rules.{when}" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "norm"}, "with its namespace"),
        ({"name": "a.b", "like": "no_such"}, "like takes an operator that numprobe knows"),
        ({"name": "a.b", "scratch": [-1]}, "scratch takes"),
    ],
)
def test_a_bad_rule_is_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        numprobe.operator_rule(**arguments)
