"""Messages between worker 0 and the others of an analysis, through the store of ``torchrun``."""

from __future__ import annotations

import collections
import contextlib
import datetime
import os
import signal
import threading
import time

import torch.distributed as dist

# The store refuses values over 8 MiB.
_PART_BYTES = 4 << 20
# After SIGTERM, which is how torchrun tells that a worker has died. It kills 30 s later.
_PATIENCE_WHEN_TOLD = 3.0


class Mailbox:
    """A worker is lost when its heartbeat stops, however long an answer takes."""

    def __init__(self, worker: int, workers: int, patience: float) -> None:
        self._worker = worker
        self._patience = patience
        is_served = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        try:
            store = dist.TCPStore(  # type: ignore[attr-defined]
                os.environ["MASTER_ADDR"],
                int(os.environ["MASTER_PORT"]),
                workers,
                is_master=worker == 0 and not is_served,
                timeout=datetime.timedelta(seconds=patience),
                wait_for_workers=False,
            )
        except dist.DistError as error:
            raise ConnectionError(f"Worker 0 is lost, so there is no verdict: {error}") from error
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store = dist.PrefixStore(f"numprobe/{attempt}", store)  # type: ignore[attr-defined]
        self._numbers: collections.Counter[tuple[int, int]] = collections.Counter()
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Mailbox:
        self._heart.start()
        signal.signal(signal.SIGTERM, self._hurry)
        return self

    def __exit__(self, *details: object) -> None:
        self._ended.set()
        self._heart.join()
        with contextlib.suppress(dist.DistError):
            self._store.set(f"ended/{self._worker}", "1")

    def send(self, worker: int, message: bytes) -> None:
        key = self._next_key(self._worker, worker)
        starts = range(0, len(message), _PART_BYTES)
        for number, start in enumerate(starts):
            self._store.set(f"{key}/{number}", message[start : start + _PART_BYTES])  # type: ignore[arg-type]
        self._store.set(key, str(len(starts)))

    def receive(self, worker: int) -> bytes | None:
        """None if that worker has ended or is lost."""
        key = self._next_key(worker, self._worker)
        beats, heard, pause = 0, time.monotonic(), 0.001
        try:
            while not self._store.check([key]):
                if (now := self._store.add(f"beats/{worker}", 0)) != beats:
                    beats, heard = now, time.monotonic()
                is_gone = self._store.check([f"ended/{worker}"]) and not self._store.check([key])
                if is_gone or time.monotonic() - heard > self._patience:
                    return None
                time.sleep(pause := min(pause * 1.5, 0.1))
            return b"".join(self._take(f"{key}/{part}") for part in range(int(self._take(key))))
        except dist.DistError:
            return None

    def _next_key(self, sender: int, receiver: int) -> str:
        self._numbers[sender, receiver] += 1
        return f"{sender}/{receiver}/{self._numbers[sender, receiver]}"

    def _take(self, key: str) -> bytes:
        value = self._store.get(key)
        self._store.delete_key(key)
        return value

    def _hurry(self, *signalled: object) -> None:
        self._patience = min(self._patience, _PATIENCE_WHEN_TOLD)

    def _beat(self) -> None:
        with contextlib.suppress(dist.DistError):
            while not self._ended.wait(0.25):
                self._store.add(f"beats/{self._worker}", 1)
