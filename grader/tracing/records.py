"""What the tracer remembers. No record holds a tensor, so tracing keeps no memory alive.

An Op lives in its node's metadata and a Memory beside its storage, and each dies with its owner.
"""

import itertools
import weakref
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from grader.tracing import internals
from grader.tracing.places import Place

tick = itertools.count(1).__next__
"""Program order."""

RECENT_WRITES = 12
_DTYPES = {each: name for name, each in vars(torch).items() if isinstance(each, torch.dtype)}


Layout = tuple[tuple[int, ...], tuple[int, ...], int, str]
"""Which part of a storage a tensor reads: shape, strides, offset and dtype."""


class Cut(NamedTuple):
    """A step that autograd did not record."""

    place: Place | None
    how: str
    """detach, data, no_grad, copy or number; or `write`, for a write that it never saw."""


class Write(NamedTuple):
    time: int
    place: Place | None
    manner: str
    """What kind of statement it was: op, index, flag, out, optimizer, fused, numpy, ..."""
    route: str
    """What it went through: data, detach, no_grad, thread, or nothing."""
    version: int | None
    """The version it left; None if it got past the counter."""
    layout: Layout | None = None
    names: tuple[str, ...] = ()
    """The variables that pointed at this memory."""


class Pass(NamedTuple):
    """One call of backward() or grad()."""

    time: int
    place: Place | None


class Memory:
    """One storage: who saved a part of it, and who wrote to it."""

    # Most storages are saved once and never written, so each part is made on first use.
    name = ""
    searched = False
    shared_at: Place | None = None
    """The line that handed it to NumPy."""
    # One write a line and a short history: a weight's record must not grow with training.
    latest: Mapping[Place | None, Write] = MappingProxyType({})
    recent: tuple[Write, ...] = ()
    fresh: "Sequence[weakref.ref[Saved]]" = ()
    guarded: "Sequence[weakref.ref[Saved]]" = ()

    @property
    def label(self) -> str:
        """Its name; or, if no variable holds it any more, the one it was written through."""
        return self.name or next((name for write in self.recent for name in write.names), "")

    def log(self, write: Write) -> None:
        if not isinstance(self.latest, dict):
            self.latest = {}
        self.latest[write.place] = write
        self.recent = (*self.recent[1 - RECENT_WRITES :], write)

    def writes_after(self, time: int) -> list[Write]:
        """One write for each line that has written since `time`, in order."""
        found: dict[Place | None, Write] = {}
        older = [write for write in self.latest.values() if write not in self.recent]
        for write in sorted(older, key=lambda write: write.time) + list(self.recent):
            if write.time > time:
                found.setdefault(write.place, write)
        return list(found.values())

    def version_after(self, time: int) -> int | None:
        """The version left by the last counted write since `time`."""
        counted = [w for w in self.latest.values() if w.time > time and w.version is not None]
        return max(counted, key=lambda write: write.time).version if counted else None

    def add(self, saved: "Saved") -> None:
        self.fresh = fresh = _pruned(self.fresh) if self.fresh else []
        fresh.append(weakref.ref(saved))

    def guard(self) -> list["Saved"]:
        """Fingerprint what backward still needs, as it is about to change; return the newly done.

        A healthy program seldom writes to such memory, so it seldom pays for a fingerprint.
        """
        fresh, self.fresh = self.fresh, ()
        done = [saved for ref in fresh if (saved := ref()) and not saved.freed]
        if done or self.guarded:
            self.guarded = guarded = _pruned(self.guarded)
            for saved in done:
                saved.fingerprint = fingerprint(saved.view())
                guarded.append(weakref.ref(saved))
        return done


def _pruned(refs: "Sequence[weakref.ref[Saved]]") -> "list[weakref.ref[Saved]]":
    """Drop the finished saves at either end, which is where they gather."""
    refs = refs if isinstance(refs, list) else []
    for end in (-1, 0):
        while refs and ((saved := refs[end]()) is None or saved.freed):
            del refs[end]
    return refs


@dataclass(eq=False, slots=True, weakref_slot=True)
class Saved:
    """A tensor that a node keeps for backward."""

    slot: str
    is_result: bool
    time: int
    version: int | None
    shape: tuple[int, ...] | None
    layout: Layout | None = None
    memory: Memory | None = None
    storage: "weakref.ref[torch.UntypedStorage] | None" = None
    keeper: str = "node"
    """`node` and `sealed` (in CopySlices) are version-checked; `hooks`, `ctx` and `replay` not."""
    fingerprint: int | None = None
    now: int | None = None
    state: str = "held"
    """held, stale or silent."""
    freed: bool = False

    def view(self) -> Tensor | None:
        """The saved region as it is now."""
        storage = self.storage() if self.storage else None
        if storage is None or self.layout is None or not storage.nbytes():
            return None
        shape, strides, offset, dtype = self.layout
        with internals.plain_tensors():
            empty = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device)
            return empty.set_(storage, offset, shape, strides)

    def writes(self) -> list[Write]:
        return self.memory.writes_after(self.time) if self.memory else []


@dataclass(eq=False, slots=True)
class Op:
    """A backward node, or a leaf."""

    name: str
    number: int
    place: Place | None
    inputs: tuple["Op", ...] = ()
    saved: Sequence[Saved] = ()
    cuts: tuple[Cut, ...] = ()
    leaf: tuple[Memory | None, tuple[int, ...]] | None = None
    freed_by: Pass | None = None


_memories: dict[int, tuple[Memory, "weakref.ref[torch.UntypedStorage]"]] = {}
"""By the storage's id, until it dies. A WeakKeyDictionary would do, at three times the cost."""
# A sparse tensor has no single storage, so it stands for its own memory.
_sparse_memories: Any = WeakIdKeyDictionary()


def _entry(
    storage: torch.UntypedStorage, default: Memory | None = None
) -> tuple[Memory, "weakref.ref[torch.UntypedStorage]"]:
    key = id(storage)
    if (entry := _memories.get(key)) is None:
        entry = _memories[key] = (
            default or Memory(),
            weakref.ref(storage, partial(_memories.pop, key)),
        )
    return entry


def known_memory(tensor: Tensor) -> Memory | None:
    storage = internals.storage(tensor)
    if storage is None:
        return _sparse_memories.get(tensor)
    entry = _memories.get(id(storage))
    return entry[0] if entry else None


def memory_of(tensor: Tensor, default: Memory | None = None) -> Memory:
    storage = internals.storage(tensor)
    if storage is None:
        return _sparse_memories.setdefault(tensor, Memory())
    return _entry(storage, default)[0]


def layout_of(tensor: Tensor) -> Layout | None:
    tensor = internals.unwrapped(tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        return None
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), _DTYPES[tensor.dtype]


def describe(slot: str, tensor: Tensor, is_result: bool, keeper: str = "node") -> Saved:
    layout, storage = layout_of(tensor), internals.storage(tensor)
    memory, ref = (memory_of(tensor), None) if storage is None else _entry(storage)
    shape = layout[0] if layout else None
    return Saved(
        slot, is_result, tick(), internals.version(tensor), shape, layout, memory, ref, keeper
    )


def fingerprint(tensor: Tensor | None) -> int | None:
    """A checksum of the values; None where they cannot be read."""
    if tensor is None:
        return None
    with internals.plain_tensors():
        tensor = internals.unwrapped(tensor)
        if tensor.is_meta or layout_of(tensor) is None or not tensor.data_ptr():
            return None
        dense = tensor.cpu().contiguous()
        return zlib.crc32(internals.raw_bytes(dense.data_ptr(), dense.nbytes))
