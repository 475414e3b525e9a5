"""The numbers that the player shows: results, saved tensors, writes and gradients, as they were."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage

from grader.tracing import internals, regions
from grader.tracing.facts import Layout


class Filming(IntEnum):
    OFF = 0
    IN_CASE = 1
    """The player may be asked for later. Small tensors are kept, in the first passes."""
    ASKED = 2


_CAPS = {Filming.IN_CASE: (2**18, 2**24), Filming.ASKED: (2**25, 2**28)}
"""In bytes, for one tensor and for all that are held."""
_held = [0]
"""The bytes of all Values. Assigning to a class would slow every use of it."""


class Values:
    """A tensor's distinct elements, as `regions.read` gives them."""

    __slots__ = ("__weakref__", "data", "layout")

    def __init__(self, data: bytes, layout: Layout) -> None:
        self.data, self.layout = data, layout
        _held[0] += len(data)

    def __del__(self, held: list[int] = _held) -> None:
        held[0] -= len(self.data)

    def __reduce__(self) -> tuple[type, tuple[bytes, Layout]]:
        return Values, (self.data, self.layout)

    def tensor(self) -> Tensor:
        """Call it in `plain_tensors`."""
        return regions.as_tensor(self.data, self.layout)


_SHARED_BYTES = 2**14
_latest: WeakValueDictionary[tuple[int, int], Values] = WeakValueDictionary()
"""By address and size."""


class WriteFrame(NamedTuple):
    """A whole storage on both sides of a write."""

    before: Values | None
    after: Values | None
    views: Sequence[tuple[str, Layout]] = ()
    """The variables that pointed at it."""


Gradients = Sequence[Values | None]


class Flow(NamedTuple):
    """One node's turn in a backward pass."""

    time: int
    taken: Values | None
    passed_on: Gradients
    """One for each of its inputs."""


class Fork(NamedTuple):
    """A faulty saved tensor as it was and as backward found it, and what its node makes of each."""

    saved: Values | None
    found: Values | None
    from_saved: Gradients = ()
    from_found: Gradients = ()


@dataclass(frozen=True)
class Film:
    """Nodes and saves go by their number in a History, and writes and moments by their time."""

    results: Mapping[int, Values] = field(default_factory=dict)
    saves: Mapping[int, Values] = field(default_factory=dict)
    writes: Mapping[int, WriteFrame] = field(default_factory=dict)
    flows: Mapping[int, Mapping[int, Flow]] = field(default_factory=dict)
    forks: Mapping[int, Fork] = field(default_factory=dict)


def of_region(
    storage: UntypedStorage | None,
    layout: Layout,
    filming: Filming,
    copy: regions.Bytes | None = None,
) -> Values | None:
    """`copy` is one that has just been made of the same elements."""
    where, (each, total) = regions.extent(layout), _CAPS[filming]
    if storage is None or where.size > each or _held[0] + where.size > total:
        return None
    if (data := copy or regions.read(storage, layout)) is None:
        return None
    if where.size < _SHARED_BYTES:
        return Values(bytes(data), layout)
    # One node's result is the next one's input, so the same bytes are asked for again and again.
    key = storage.data_ptr() + where.start, where.size
    last = _latest.get(key)
    values = Values(last.data if last and last.data.startswith(data) else bytes(data), layout)
    _latest[key] = values
    return values


def of_tensor(tensor: Tensor | None, filming: Filming) -> Values | None:
    if tensor is None:
        return None
    if (plain := regions.of_plain(tensor)) and not (tensor.is_conj() or tensor.is_neg()):
        return of_region(plain[0], plain[1], filming)
    if tensor.layout is not torch.strided or not internals.is_ordinary(tensor):
        return None
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg()
    return of_region(internals.storage(tensor), regions.layout_of(tensor), filming)


def of_storage(storage: UntypedStorage | None, dtype: str, filming: Filming) -> Values | None:
    length = storage.nbytes() // getattr(torch, dtype).itemsize if storage is not None else 0
    return of_region(storage, ((length,), (1,), 0, dtype), filming)


def of_gradients(
    node: internals.Node, grads: Sequence[Tensor | None], filming: Filming
) -> Gradients:
    found = []
    for grad, (parent, _) in zip(grads, node.next_functions, strict=False):
        if parent is not None:
            found.append(of_tensor(grad, filming))
    return found
