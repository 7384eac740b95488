"""``numprobe.operator_rule``."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping

from numprobe import _native
from numprobe.options import encode

# An operator is registered for the whole process, and so is what is said of it.
_rules: dict[str, str] = {}
_captures: weakref.WeakSet[_native.Capture] = weakref.WeakSet()


def operator_rule(
    name: str,
    like: str | None = None,
    *,
    arguments: Mapping[str, str] | None = None,
    scratch: int | Iterable[int] = (),
    random: bool = False,
) -> None:
    """Describe an operator of your own, so that it is judged as tightly as a known one.

    The rule is stored in every recording of this process, running or later.

    Args:
        name: The operator, such as ``"mylib.fused_norm"`` or ``"mylib::fused_norm"``.
        like: A known operator that treats errors in the same way, such as ``"rms_norm"``.
        arguments: That operator's name for each argument that has another: ``{"w": "weight"}``.
        scratch: The positions, from 0, of outputs that are no results: seeds, workspaces, padding.
        random: Whether it draws random numbers.

    Raises:
        ValueError: ``like`` is not known, or another argument is wrong.
    """
    name = name.replace("::", ".")
    if "." not in name:
        raise ValueError(f"name takes an operator with its namespace, such as 'mylib.{name}'.")
    known = like and like.replace("::", ".")
    rule = encode({"like": known, "arguments": arguments, "scratch": scratch, "random": random})
    _native.check_operator_rule(name, rule)
    _rules[name] = rule
    for capture in _captures:
        capture.add_fact(_native.RULE_FACT + name, rule)


def store_in(capture: _native.Capture) -> None:
    _captures.add(capture)
    for name, rule in _rules.items():
        capture.add_fact(_native.RULE_FACT + name, rule)
