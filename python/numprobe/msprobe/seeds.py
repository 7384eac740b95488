"""The part of ``seed_all`` that needs no framework."""

from __future__ import annotations

import importlib
import importlib.util
import os
import random


def seed_python(seed: int, **switches: object) -> None:
    if isinstance(seed, bool) or not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise ValueError(f"seed takes a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise ValueError(f"{name} takes True or False, not {value!r}.")
    os.environ["PYTHONHASHSEED"] = str(seed)
    os.environ["HCCL_DETERMINISTIC"] = str(switches["mode"]).lower()
    random.seed(seed)
    if importlib.util.find_spec("numpy") is not None:
        importlib.import_module("numpy").random.seed(seed)
