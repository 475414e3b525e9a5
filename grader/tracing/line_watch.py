"""Find the line of a write that no torch call makes: NumPy's, a raw pointer's or a collective's.

While backward needs a watched tensor, that tensor is looked at after each line of the user's
code. Whether there is a fault is decided elsewhere, when backward reads it. All that can be
missed here is the line, and the write is then said to lie between two.
"""

import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from grader.tracing import internals, places
from grader.tracing.places import Owner, Place
from grader.tracing.schedule import FIRST_PASSES
from grader.tracing.snapshots import Point, Snapshot

RECENT = 32
"""How many ordinary snapshots are watched, and half as many as of exposed or suspect memory."""
THOROUGH_BYTES = 4 * 2**20
"""How much is read in full after a line that is new in this pass. The rest is sampled."""
VISITS = 50
"""In one pass, a line is looked after so many times."""
_IDLE_VISITS = 2
_IDLE_LINES = 200
"""After so many lines with no torch call, plain Python gets its speed back until the next."""
_SUSPECT_LINES = 20_000
_USER = Owner.USER


def is_borrowed(storage: torch.UntypedStorage, inputs: Sequence[Tensor]) -> bool:
    """NumPy's memory cannot be resized. Nor can weights mapped from a file, or a loader's batch."""
    if not inputs or storage.resizable() or storage.device.type != "cpu" or storage.is_shared():
        return False
    bases = (internals.base(tensor) for tensor in inputs)
    return not any(
        isinstance(each, torch.nn.Parameter) and internals.storage(each) is storage
        for each in bases
    )


def _followed_frames() -> list[FrameType]:
    """An exercise's given code is followed only when none of the learner's is running."""
    return places.user_frames() or places.user_frames(Owner.COURSE)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.point: Point | None = None
        """The line that is running, while lines are followed."""
        self.is_due = False
        """Whether to look when that line ends."""
        self.visits = 0
        self.called_torch = False
        self.idle: dict[tuple[int, int], int] = {}
        """The visits to each line since the last torch call."""
        self.idle_lines = 0


class LineWatch:
    def __init__(self) -> None:
        self.is_on = False
        self._recent: deque[weakref.ref[Snapshot]] = deque(maxlen=RECENT)
        self._exposed: deque[weakref.ref[Snapshot]] = deque(maxlen=2 * RECENT)
        self._visits: dict[tuple[int, int], int] = {}
        self._has_suspect = False
        self._thread = _PerThread()
        self.tracer = self._on_call
        self._points: dict[int, Point | None] = {}
        self._passes = 0

    def add(self, snapshot: Snapshot, is_suspect: bool = False) -> None:
        if snapshot.on_host:
            among = self._exposed if is_suspect or snapshot.memory.exposure else self._recent
            if (ref := weakref.ref(snapshot)) not in among:
                among.append(ref)
            self.is_on, self._has_suspect = True, self._has_suspect or is_suspect

    def now(self, place: Place | None) -> Point:
        """The present, for a call at `place`."""
        return self._thread.point or Point(place)

    def start(self) -> None:
        """Follow this thread's lines from here on. A debugger or coverage keeps its own place."""
        thread = self._thread
        if thread.point is None and sys.gettrace() is None and (frames := _followed_frames()):
            for frame in frames:
                frame.f_trace = self._on_line
            self._look(self._begin(frames[0]))

    @contextmanager
    def in_new_thread(self) -> Iterator[None]:
        """Only a thread can start to follow its own lines, so it does in the first passes."""
        if sys.gettrace() is None and (self.is_on or self._passes < FIRST_PASSES):
            self._thread.idle_lines = 0
            sys.settrace(self.tracer)
        try:
            yield
        finally:
            self._points.pop(threading.get_ident(), None)

    def suspend(self) -> None:
        """Python is slow while it is traced, so the tracer's own work is not."""
        if (tracer := sys.gettrace()) is self.tracer:
            sys.settrace(None)
        elif tracer is not None:
            self._thread.point = None

    def resume(self) -> None:
        """After a torch call."""
        if self.is_on and sys.gettrace() is None:
            thread = self._thread
            thread.called_torch, thread.idle, thread.idle_lines = True, {}, 0
            if thread.point is None:
                self.start()
            sys.settrace(self.tracer)

    def next_pass(self) -> None:
        self._visits.clear()
        self._passes += 1
        self._has_suspect = False
        if self.is_on and not self._watched():
            self.stop()

    def stop(self) -> None:
        self.is_on = False
        self._recent.clear()
        self._exposed.clear()
        self._pause()

    def _pause(self) -> None:
        self._end()
        if sys.gettrace() is self.tracer:
            sys.settrace(None)
        for frame in _followed_frames():
            if frame.f_trace == self._on_line:
                frame.f_trace = None

    def _end(self) -> None:
        self._thread.point = None
        if threading.get_ident() in self._points:
            self._points[threading.get_ident()] = None

    def _watched(self) -> list[Snapshot]:
        refs = (*reversed(self._exposed.copy()), *reversed(self._recent.copy()))
        return [snapshot for ref in refs if (snapshot := ref())]

    def _look(self, point: Point, then: Point | None = None, budget: int = 0) -> None:
        """Read in full as much as the budget allows, and sample the rest."""
        only_exposed = self._thread.called_torch and not self._has_suspect
        for snapshot in self._watched():
            in_full = snapshot.extent.size <= budget and (
                not only_exposed or snapshot.memory.exposure is not None
            )
            budget -= snapshot.extent.size if in_full else 0
            snapshot.look(point, quickly=not in_full, then=then)

    def _begin(self, frame: FrameType) -> Point:
        thread, key = self._thread, (id(frame.f_code), frame.f_lineno)
        thread.visits = self._visits[key] = self._visits.get(key, 0) + 1
        idle = thread.idle[key] = thread.idle.get(key, 0) + 1
        thread.is_due = self._has_suspect or (thread.visits <= VISITS and idle <= _IDLE_VISITS)
        thread.point = Point(None, frame.f_code, frame.f_lineno)
        thread.point.threads = self._points
        self._points[threading.get_ident()] = thread.point
        return thread.point

    def _on_call(self, frame: FrameType, event: str, arg: object) -> Any:
        code = frame.f_code
        known = places.codes.get(id(code))  # This runs at each call of any Python function.
        whose = known[0] if known else places.frame_owner(frame)
        # Dataclasses compile their methods as "<string>".
        if whose is _USER and code.co_filename != "<string>":
            return self._on_line
        if (point := self._thread.point) and len(point.called) < 4:
            point.called.append(code)
        return None

    def _on_line(self, frame: FrameType, event: str, arg: object) -> Any:
        if event == "exception":
            return self._on_line
        try:
            with internals.unobserved():
                self._next_line(frame, event == "return")
        except Exception:  # The write, if there is one, will lie between two lines.
            self.stop()
        return self._on_line if sys.gettrace() is self.tracer else None

    def _next_line(self, frame: FrameType, has_returned: bool) -> None:
        thread = self._thread
        ended, was_due, visits = thread.point, thread.is_due, thread.visits
        running: FrameType | None = frame
        while has_returned and running and (running is frame or running.f_trace is None):
            running = running.f_back
        begun = self._begin(running) if running else None
        if ended and was_due:
            budget = THOROUGH_BYTES if visits <= _IDLE_VISITS else 0
            self._look(ended, begun, sys.maxsize if self._has_suspect else budget)
        elif begun and thread.is_due:
            self._look(begun)
        if begun is None:
            self._end()
        thread.called_torch = False
        thread.idle_lines += 1
        most = _SUSPECT_LINES if self._has_suspect else _IDLE_LINES
        if thread.idle_lines > most or not (self.is_on or self._passes < FIRST_PASSES):
            self._pause()
