"""Find the line on which NumPy changes a saved tensor.

NumPy writes without calling torch. So, only while backward needs memory that NumPy can reach,
that memory is sampled after each line of the user's code.
"""

import sys
import threading
import weakref
import zlib
from collections import deque
from types import FrameType
from typing import Any

import torch

from grader.tracing import internals, places
from grader.tracing.places import Owner
from grader.tracing.records import Saved, Write, tick

WATCHED = 8
SAMPLE_BYTES = 4096


class NumpyWatch:
    def __init__(self) -> None:
        self._watched: deque[tuple[weakref.ref[Saved], int | None]] = deque(maxlen=WATCHED)
        self._lines: dict[int, tuple[str, int]] = {}
        """The line that each thread is running."""

    def add(self, saved: Saved) -> None:
        self._watched.append((weakref.ref(saved), _sample(saved)))
        self.start()

    def start(self) -> None:
        # A debugger or a coverage tool keeps its trace function; the verdict needs none.
        if self._watched and sys.gettrace() is None:
            for frame in reversed(places.user_frames()):
                frame.f_trace = self._on_line
                self._note(frame)
            sys.settrace(self._on_call)

    def stop(self) -> None:
        self._watched.clear()
        self._lines.clear()
        if sys.gettrace() == self._on_call:
            sys.settrace(None)
            for frame in places.user_frames():
                frame.f_trace = None

    def look(self, blame: bool = True) -> None:
        """Log a write for each sample that changed; with blame=False, only take new samples."""
        line = self._lines.get(threading.get_ident()) if blame else None
        current = []
        for ref, before in list(self._watched):
            if (saved := ref()) and not saved.freed and saved.memory:
                now = _sample(saved)
                current.append((ref, now))
                if line and now != before and now is not None:
                    saved.memory.log(
                        Write(tick(), places.place_at(*line, "numpy"), "numpy", "", None)
                    )
        self._watched = deque(current, maxlen=WATCHED)

    def _note(self, frame: FrameType) -> None:
        self._lines[threading.get_ident()] = (frame.f_code.co_filename, frame.f_lineno)

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        return self._on_line if places.owner(frame.f_code.co_filename) is Owner.USER else None

    def _on_line(self, frame: FrameType, event: str, arg: object) -> Any:
        self.look()
        if not self._watched:
            self.stop()
            return None
        self._note(next(iter(places.user_frames()[1:]), frame) if event == "return" else frame)
        return self._on_line


def _sample(saved: Saved) -> int | None:
    storage = saved.storage and saved.storage()
    if storage is None or saved.layout is None or storage.device.type != "cpu":
        return None
    shape, strides, offset, dtype = saved.layout
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    item = getattr(torch, dtype).itemsize
    start, size = offset * item, span * item
    if 0 in shape or start + size > storage.nbytes():
        return None
    region = internals.raw_bytes(storage.data_ptr() + start, size)
    if size > 16 * SAMPLE_BYTES:
        # An odd step lands on every byte of a float in turn.
        return zlib.crc32(region[:: size // SAMPLE_BYTES | 1].tobytes())
    return zlib.crc32(region)
