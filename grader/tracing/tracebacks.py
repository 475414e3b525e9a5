"""Take the tracer's frames out of tracebacks, so that they read as they do untraced."""

import os
import sys
from pathlib import Path
from types import FrameType, TracebackType

_PACKAGE = str(Path(__file__).parent) + os.sep
_HANDOVER = "handle_torch_function"


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


def clean(error: BaseException | None) -> None:
    """Rewrite the traceback of `error`, and of the errors chained to it."""
    pending, seen = [error], set()
    while pending:
        error = pending.pop()
        if error is not None and id(error) not in seen:
            seen.add(id(error))
            error.__traceback__ = _without_ours(error.__traceback__)
            pending += [error.__cause__, error.__context__]


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    kept: list[TracebackType] = []
    while entry is not None:
        if not is_ours(entry.tb_frame.f_code.co_filename):
            kept.append(entry)
        elif kept and kept[-1].tb_frame.f_code.co_name == _HANDOVER:
            # A torch function written in Python hands itself to the mode, which calls it again.
            del kept[-2:]
        entry = entry.tb_next
    for this, following in zip(kept, [*kept[1:], None], strict=False):
        this.tb_next = following
    return kept[0] if kept else None


def real_caller() -> FrameType | None:
    """The frame that made the torch call which the recorder is passing on."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "__torch_function__":
        frame = frame.f_back
    frame = frame and frame.f_back
    if frame and frame.f_code.co_name == _HANDOVER:
        frame = frame.f_back and frame.f_back.f_back
    return frame
