"""One block of memory for the large copies that a watched pass makes.

Fresh memory from the system can cost ten times what the copy does, and copies that are spread
among the program's tensors leave holes that stay for the rest of the run.
"""

import threading
import weakref
from collections.abc import Callable
from types import NoneType

import numpy as np

from grader.tracing.regions import Bytes

LARGE_BYTES = 2**15
_ALIGNMENT = 64


class Lease:
    """The block is used again from its start once nobody holds this."""


class Arena:
    def __init__(self, size: int) -> None:
        self._size, self._used, self._lock = size, 0, threading.Lock()
        self._block: memoryview | None = None
        self._lease: Callable[[], Lease | None] = NoneType

    def copy(self, data: Bytes) -> tuple[Bytes, Lease | None]:
        """The copy lasts for as long as its lease is held."""
        size = len(data)
        with self._lock:
            if (lease := self._lease()) is None:
                lease, self._used = Lease(), 0
                self._lease = weakref.ref(lease)
            start = self._used
            if size % 8 or start + size > self._size:
                return bytes(data), None
            self._used += -(-size // _ALIGNMENT) * _ALIGNMENT
            if self._block is None:  # The system gives each page only when it is first written.
                self._block = np.empty(self._size, np.uint8).data
        copy = self._block[start : start + size]
        copy[:] = data
        return copy, lease


def are_equal(copy: Bytes, data: Bytes) -> bool:
    """Neither is copied, and == on a memoryview would go byte by byte."""
    if isinstance(copy, bytes):
        return copy.startswith(data)
    return bool((np.frombuffer(copy, np.uint64) == np.frombuffer(data, np.uint64)).all())
