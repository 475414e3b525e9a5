"""Find the line of the user's own code that is running, and the library line beneath it."""

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from pathlib import Path, PurePath
from types import FrameType

import torch

from grader.tracing import internals, names


@dataclass(frozen=True)
class Place:
    """A line of source, and the operation that it ran."""

    file: str
    line: int
    op: str
    source: str = ""
    module: str = ""
    """The nn.Module that was running, as a path such as `model.layer1.0.relu`."""
    inside: "Place | None" = None
    """The library line that did the work, when the user's line only called it."""

    def __hash__(self) -> int:
        return hash((self.line, self.op, self.module))

    @property
    def label(self) -> str:
        """`train.py:12`, or `cell 7, line 3` in a notebook."""
        name = _short_name(self.file)
        return f"{name}, line {self.line}" if _CELL.search(name) else f"{name}:{self.line}"


class Owner(Enum):
    USER = "user"
    LIBRARY = "library"
    TORCH = "torch"
    PLUMBING = "plumbing"


_USER, _LIBRARY, _PLUMBING = Owner.USER, Owner.LIBRARY, Owner.PLUMBING
_CELL = re.compile(r"\bcell \d+$")
_GRADER = str(Path(__file__).parent.parent) + os.sep
_TORCH = str(Path(torch.__file__).parent) + os.sep
_STDLIB = sysconfig.get_path("stdlib") + os.sep
_TORCH_MACHINERY = tuple(_TORCH + part for part in ("autograd", "_dynamo", "_compile.py", "fx"))
_TORCH_PLUMBING = (
    "overrides.py",
    "_tensor.py",
    "functional.py",
    "_contextlib.py",
    "_ops.py",
    "_device.py",
)
# Calls that write on the user's behalf, by the name of their frame inside torch.
_AGENTS = {
    "step": "optimizer",
    "zero_grad": "zero_grad",
    "load_state_dict": "load_state_dict",
    "_sync_module_buffers": "ddp",
}
_declared: dict[str, Owner] = {}

entry_frames: list[FrameType] = []
"""Frames that opened a trace. Code above them did not ask to be explained."""


def declare(prefix: str, whose: Owner) -> None:
    """Overrule the guess about whose code lies under a path."""
    _declared[prefix] = whose
    owner.cache_clear()


@lru_cache(maxsize=4096)
def owner(file: str) -> Owner:
    for prefix, whose in _declared.items():
        if file.startswith(prefix):
            return whose
    if file.startswith(_TORCH):
        plumbing = file.endswith(_TORCH_PLUMBING) or file.startswith(_TORCH_MACHINERY)
        return Owner.PLUMBING if plumbing else Owner.TORCH
    if file.startswith((_GRADER, "<frozen ", "<eval_with_key>")) or "torchinductor_" in file:
        return Owner.PLUMBING
    if {"site-packages", "dist-packages"} & set(PurePath(file).parts):
        return Owner.LIBRARY
    return Owner.PLUMBING if file.startswith(_STDLIB) else Owner.USER


def stack() -> Iterator[FrameType]:
    """Frames from the innermost out to the one that opened the trace."""
    frame: FrameType | None = sys._getframe(1)
    last = entry_frames[-1] if entry_frames else None
    while frame is not None:
        yield frame
        frame = None if frame is last else frame.f_back


def user_frames() -> list[FrameType]:
    return [frame for frame in stack() if owner(frame.f_code.co_filename) is Owner.USER]


def locate(op: str) -> tuple[Place | None, str]:
    """Where `op` is being called, and by which agent (an optimizer, say), if any."""
    user = library = framework = None
    agent = ""
    calls = []
    # This runs for every op, so it does without stack() and attribute look-ups.
    frame: FrameType | None = sys._getframe(2)
    last, module_call = entry_frames[-1] if entry_frames else None, internals.MODULE_CALL
    while frame is not None:
        code = frame.f_code
        if code is module_call:
            calls.append(frame)
        elif user is None and (whose := owner(code.co_filename)) is not _PLUMBING:
            if whose is _USER:
                user = frame
            elif whose is _LIBRARY:
                library = library or frame
            else:
                framework = framework or frame
                agent = _AGENTS.get(code.co_name, agent)
        frame = None if frame is last else frame.f_back
    beneath = library or framework
    if user is None:
        user, beneath = beneath, None
    if user is None:
        return None, agent
    module = names.module_path(calls[-1], calls[0]) if calls else ""
    inner = (beneath.f_code.co_filename, beneath.f_lineno) if beneath else None
    return place_at(user.f_code.co_filename, user.f_lineno, op, module, inner), agent


# A loop's million nodes share a handful of places.
@lru_cache(maxsize=8192)
def place_at(
    file: str, line: int, op: str, module: str = "", inner: tuple[str, int] | None = None
) -> Place:
    inside = place_at(*inner, op) if inner else None
    source = linecache.getline(file, line).strip()
    if source.endswith("("):  # A call that goes on over several lines.
        source += "…)"
    return Place(file, line, op, source, module, inside)


def one_a_line(found: Iterable[Place]) -> tuple[Place, ...]:
    """The first place on each line."""
    first: dict[tuple[str, int], Place] = {}
    for place in found:
        first.setdefault((place.file, place.line), place)
    return tuple(first.values())


def forget_sources() -> None:
    """Files may have been edited since the last trace."""
    linecache.checkcache()
    place_at.cache_clear()


def register_source(name: str, text: str) -> None:
    """Make code that is not a file quotable, in findings and in tracebacks."""
    linecache.cache[name] = (len(text), None, [line + "\n" for line in text.split("\n")], name)


def cell_number(file: str) -> int | None:
    """The number that a notebook shows beside the cell that IPython compiled as `file`."""
    if old_style := re.match(r"<ipython-input-(\d+)-", file):
        return int(old_style[1])
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return getattr(getattr(shell, "compile", None), "_filename_map", {}).get(file)


def _short_name(file: str) -> str:
    if (number := cell_number(file)) is not None:
        return f"cell {number}"
    parts = PurePath(file).parts
    for folder in ("site-packages", "dist-packages"):
        if folder in parts and not file.startswith(_GRADER):
            return "/".join(parts[parts.index(folder) + 1 :])
    return parts[-1] if parts else file
