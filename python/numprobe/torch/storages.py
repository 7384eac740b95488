"""An object for each storage, for PyTorch 2.1, which makes a new one at each look."""

from __future__ import annotations

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class _Storage:
    def __init__(self, storage: torch.UntypedStorage) -> None:
        #: While it is held, no other storage gets the address by which this one is known.
        self.reference = StorageWeakRef(storage)


class StorageObjects:
    def __init__(self) -> None:
        self._known: dict[int, _Storage] = {}
        self._most = 256

    def of(self, storage: torch.UntypedStorage) -> object:
        if len(self._known) >= self._most:
            self._known = {k: v for k, v in self._known.items() if not v.reference.expired()}
            self._most = max(256, 2 * len(self._known))
        found = _Storage(storage)
        return self._known.setdefault(found.reference.cdata, found)
