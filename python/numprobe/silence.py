"""Stretches of work whose inside is not recorded."""

from __future__ import annotations

import threading


class Silence(threading.local):
    """Inside ``with``, this thread's calls pass those who hold it unrecorded."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *details: object) -> None:
        self.depth -= 1
