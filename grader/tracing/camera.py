"""Take the film's pictures of the forward pass, and hang them on the tracer's records."""

from collections.abc import Sequence

import torch
from torch import Tensor

from grader.tracing import film, internals, names, places, records, regions
from grader.tracing.facts import SPELLED_OUT, Write, WriteKind
from grader.tracing.film import Filming, Values, WriteFrame
from grader.tracing.records import Memory, Op
from grader.tracing.writes import Target

_VIEWS = 4


def new_nodes(
    made: Sequence[Op], inputs: Sequence[Tensor], outputs: Sequence[Tensor], filming: Filming
) -> None:
    last = None
    for op in made:
        if op.leaf:
            same = (t for t in inputs if records.known_memory(t) is op.leaf[0])
            op.result = film.of_tensor(next(same, None), filming)
        elif op.place and (last is None or op.number > last.number):
            last = op
        for saved in op.saved:
            if saved.memory and saved.storage and saved.layout and not saved.is_minor:
                saved.memory.filming = filming
                # `x *= x` has overwritten what it saved by now.
                if not saved.memory.recent or saved.memory.recent[-1].time < saved.time:
                    saved.values = film.of_region(saved.storage(), saved.layout, filming)
    if last and len(outputs) == 1:
        last.result = film.of_tensor(outputs[0], filming)


def before_write(tensor: Tensor, memory: Memory, filming: Filming) -> Values | None:
    """Only of memory that backward still needs, or that is part of the graph."""
    if not (memory.snapshots and memory.is_needed) and internals.is_leaf(tensor):
        return None
    return _storage(tensor, filming)


def after_write(target: Target, write: Write, filming: Filming) -> None:
    tensor, memory = target.tensor, target.memory
    for snapshot in target.snapshots if write.version is not None else ():
        with internals.plain_tensors():
            snapshot.counter = tensor.detach()
    if memory and target.before and filming and write.kind is not WriteKind.REBIND:
        frames = places.user_frames()[:2] if write.kind in SPELLED_OUT else []
        scopes = (names.variables(frame) for frame in frames)
        views = {
            name: regions.layout_of(each)
            for scope in scopes
            for name, each in names.tensors_in(scope)
            if records.known_memory(each) is memory
            and (each.dtype, each.layout) == (tensor.dtype, torch.strided)
        }
        frame = WriteFrame(target.before, _storage(tensor, filming), [*views.items()][:_VIEWS])
        memory.add_frame(write, frame)


def _storage(tensor: Tensor, filming: Filming) -> Values | None:
    if tensor.layout is not torch.strided or not internals.is_ordinary(tensor):
        return None
    return film.of_storage(internals.storage(tensor), regions.layout_of(tensor)[3], filming)
