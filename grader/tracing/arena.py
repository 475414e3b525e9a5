"""One block of memory for the large copies that a watched pass makes.

Fresh memory from the system can cost ten times what the copy does, and copies that are spread
among the program's tensors leave holes that stay for the rest of the run.
"""

import mmap
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from types import NoneType
from typing import NamedTuple

from grader.tracing.regions import Bytes

LARGE_BYTES = 2**15


class _Lease:
    """The block is used again from its start once nobody holds this."""


class Lot(NamedTuple):
    """A copy in the block. Its bytes stay as they are for as long as this is held."""

    block: mmap.mmap
    start: int
    end: int
    lease: _Lease

    def view(self) -> memoryview:
        return memoryview(self.block)[self.start : self.end]

    def equals(self, data: Bytes) -> bool:
        # find() compares in bulk, and == on a memoryview goes byte by byte.
        return self.block.find(data, self.start, self.end) == self.start


class Arena:
    def __init__(self, size: int) -> None:
        self._size, self._used, self._lock = size, 0, threading.Lock()
        self._block: mmap.mmap | None = None
        self._lease: Callable[[], _Lease | None] = NoneType

    def copy(self, data: Bytes) -> Lot | None:
        """None if there is no room."""
        with self._lock:
            if (lease := self._lease()) is None:
                lease, self._used = _Lease(), 0
                self._lease = weakref.ref(lease)
            start, end = self._used, self._used + len(data)
            if end > self._size:
                return None
            if self._block is None:
                self._block = _reserve(self._size)
            self._used = end
        self._block[start:end] = data
        return Lot(self._block, start, end, lease)


def _reserve(size: int) -> mmap.mmap:
    """The system hands over each page only when it is first written."""
    block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Only Linux can, and it may be turned off.
        block.madvise(mmap.MADV_HUGEPAGE)
    return block
