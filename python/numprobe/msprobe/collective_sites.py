"""For a monitor's keys cc_codeline and cc_log_only: where in the code collectives are called."""

from __future__ import annotations

import inspect
import json
import re
import traceback
from collections.abc import Sequence
from pathlib import Path

_OWN_FOLDER = f"{Path(__file__).parents[1]}/"


class CollectiveSites:
    """Raises ValueError for a wrong pattern."""

    def __init__(self, patterns: Sequence[str], only_lists: bool) -> None:
        try:
            self._patterns = [*map(re.compile, patterns)]
        except re.error as error:
            raise ValueError(f"cc_codeline takes regular expressions: {error}.") from None
        self._only_lists = only_lists
        self._stacks: dict[str, list[list[str]]] = {}
        self._printed = 0

    def admits(self, collective: str) -> bool:
        if not (self._patterns or self._only_lists):
            return True
        stack = [
            f"{frame.f_code.co_filename}[{line}]   {frame.f_code.co_name}"
            for frame, line in traceback.walk_stack(inspect.currentframe())
            if not frame.f_code.co_filename.startswith(_OWN_FOLDER)
        ]
        if not self._only_lists:
            return any(pattern.search(";".join(stack)) for pattern in self._patterns)
        if stack not in self._stacks.setdefault(collective, []):
            self._stacks[collective].append(stack)
        return False

    def print_if_grown(self) -> None:
        if (count := sum(map(len, self._stacks.values()))) > self._printed:
            self._printed = count
            print(f"Collectives, and their stacks:\n{json.dumps(self._stacks)}")
