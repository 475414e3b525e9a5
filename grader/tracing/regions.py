"""Read and write the part of a storage that one tensor covers, as plain bytes."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor, UntypedStorage

from grader.tracing import internals
from grader.tracing.facts import Layout

SAMPLE_BYTES = 128
SMALL_BYTES = 2048
"""Up to this size, a sample is the whole."""

_DTYPES = {each: name for name, each in vars(torch).items() if isinstance(each, torch.dtype)}

HOST = torch.device("cpu")

Bytes = bytes | memoryview


class Extent(NamedTuple):
    """A layout in bytes."""

    start: int
    end: int
    size: int
    """Of its distinct elements. It is less than the span if there are gaps between them."""
    order: tuple[int, ...]
    """The dimensions that have several distinct elements, as they lie in memory."""
    is_dense: bool
    step: int
    """Between the bytes of a sample. An odd one lands on every byte of a float in turn."""


def layout_of(tensor: Tensor) -> Layout:
    """Of a plain strided tensor."""
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), _DTYPES[tensor.dtype]


def of_plain(tensor: Tensor) -> tuple[UntypedStorage, Layout] | None:
    """Where it lies; None for a subclass, and for a sparse, nested or wrapped tensor."""
    if type(tensor) not in internals.PLAIN_TYPES or internals.is_wrapped(tensor):
        return None
    try:
        return tensor.untyped_storage(), layout_of(tensor)
    except RuntimeError:
        return None


@lru_cache(maxsize=4096)
def extent(layout: Layout) -> Extent:
    shape, strides, offset, dtype = layout
    item = getattr(torch, dtype).itemsize
    if 0 in shape:
        return Extent(0, 0, 0, (), True, 1)
    distinct = (n for n in range(len(shape)) if shape[n] > 1 and strides[n])
    order = tuple(sorted(distinct, key=lambda n: -strides[n]))
    span = 1 + sum((shape[n] - 1) * strides[n] for n in order)
    is_dense = all(
        strides[n] == prod(shape[m] for m in order[i + 1 :]) for i, n in enumerate(order)
    )
    size = prod(shape[n] for n in order) * item
    step = 1 if span * item <= SMALL_BYTES else span * item // SAMPLE_BYTES | 1
    return Extent(offset * item, (offset + span) * item, size, order, is_dense, step)


def overlap(first: Layout, second: Layout) -> bool:
    a, b = extent(first), extent(second)
    return a.start < b.end and b.start < a.end


def view(storage: UntypedStorage, layout: Layout) -> Tensor:
    """A tensor on that memory with a version counter of its own. Call it in `plain_tensors`."""
    shape, strides, offset, dtype = layout
    empty = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device)
    return empty.set_(storage, offset, shape, strides)


def is_readable(storage: UntypedStorage, where: Extent) -> bool:
    """Meta tensors have no memory, and FSDP frees a weight's until it is needed."""
    try:
        return 0 < where.end <= storage.nbytes() and storage.data_ptr() != 0
    except RuntimeError:
        return False


def read(storage: UntypedStorage, layout: Layout) -> Bytes | None:
    """Its distinct elements. The caller must hold the storage while it uses them."""
    where = extent(layout)
    if where.is_dense and storage.device == HOST:
        return span(storage, where)
    if not is_readable(storage, where):
        return None
    shape, strides, offset, dtype = layout
    distinct = tuple(shape[n] for n in where.order), tuple(strides[n] for n in where.order)
    with internals.plain_tensors():
        dense = view(storage, (*distinct, offset, dtype)).contiguous().cpu()
        start = dense.data_ptr() - 1
        return bytes(internals.HOST_MEMORY[start : start + where.size])


def span(storage: UntypedStorage, where: Extent) -> memoryview | None:
    """Host memory from its first element to its last, gaps included. None if it is not readable."""
    try:
        if 0 < (end := where.end) <= storage.nbytes() and (address := storage.data_ptr()):
            return internals.HOST_MEMORY[address - 1 + where.start : address - 1 + end]
    except RuntimeError:
        pass
    return None


def as_tensor(data: Bytes, layout: Layout) -> Tensor:
    """What `read` gave, in the tensor's own shape. Call it in `plain_tensors`."""
    shape, order = layout[0], extent(layout).order
    strides = [0] * len(shape)
    for position, n in enumerate(order):
        strides[n] = prod(shape[m] for m in order[position + 1 :])
    flat = torch.frombuffer(bytearray(data), dtype=getattr(torch, layout[3]))
    return flat.as_strided(shape, strides)


def write(storage: UntypedStorage, layout: Layout, values: Tensor) -> None:
    """No version counter moves. Call it in `plain_tensors`."""
    target = view(storage, layout)
    for dimension, stride in enumerate(layout[1]):
        if not stride:  # An expanded tensor has one element for the whole dimension.
            target, values = target.narrow(dimension, 0, 1), values.narrow(dimension, 0, 1)
    target.copy_(values)
