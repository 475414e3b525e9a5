"""Make a torch call in a routine pass of a long run, and note no more than the backlog needs."""

import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from grader.tracing import calls, internals, nodes, records, writes
from grader.tracing.facts import Through, WriteKind
from grader.tracing.nodes import Call
from grader.tracing.writes import Target

if TYPE_CHECKING:
    from grader.tracing.recorder import Recorder

_is_sparse = attrgetter("is_sparse")


def may_defer(recorder: "Recorder") -> bool:
    """Whether nothing that is open on this thread needs to see each call as it is made."""
    thread = recorder.thread
    return not (
        thread.regions
        or thread.started
        or thread.tape
        or thread.call
        or internals.is_autocasting()
        or threading.get_ident() != recorder.home_thread
    )


def run(
    recorder: "Recorder",
    known: calls.Known,
    func: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    caller: FrameType | None,
) -> Any:
    """A call that writes to something which backward may need is recorded in full."""
    first, call, kind = internals.next_node_number(), None, None
    if known.may_write or (kwargs and (kwargs.get("inplace") or "out" in kwargs)):
        call = _call(known, first, args, kwargs, caller)
        kind, call.written = calls.targets(known.name, func, args, kwargs)
        if call.written and not recorder.safely(_is_harmless, recorder, call, kind):
            return recorder.record(known, func, args, kwargs, caller)
    try:
        result = func(*args, **kwargs)
    except RuntimeError as error:
        recorder.refused(error, call or _call(known, first, args, kwargs, caller))
        raise
    if internals.next_node_number() != first:
        call = call or _call(known, first, args, kwargs, caller)
        recorder.safely(_note, recorder, call, kind, result)
    return result


def _call(
    known: calls.Known,
    first_node: int,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    caller: FrameType | None,
) -> Call:
    inputs = calls.tensors((*args, *kwargs.values()) if kwargs else args)
    return Call(known.name, None, first_node, inputs, caller=caller)


def _is_harmless(recorder: "Recorder", call: Call, kind: WriteKind | None) -> bool:
    """Whether no node needs what it writes to, and its own can be understood later."""
    for storage in internals.storages(call.written):
        memory = records.memory_on(storage)
        if id(storage) in recorder.backlog.storages or (memory and memory.is_needed):
            return False
    if kind is WriteKind.REBIND or not is_simple(call):
        return False
    call.versions = internals.versions(call.inputs)
    return True


def is_simple(call: Call) -> bool:
    """Whether its nodes can be understood without its arguments: `x *= x` cannot, nor a view."""
    written, read = set(map(id, internals.storages(call.written))), 0
    for storage in internals.storages(call.inputs):
        read += id(storage) in written
    return read <= len(written) and not internals.has_view(call.written)


def _note(recorder: "Recorder", call: Call, kind: WriteKind | None, result: Any) -> None:
    outputs = [result] if type(result) is Tensor else calls.tensors((result,))
    place = recorder.locate(call)
    for tensor, version in zip(call.inputs, call.versions, strict=True) if call.written else ():
        # A later refusal of a view may be about a write inside the graph.
        if tensor.requires_grad and internals.version(tensor) != version:
            target = Target(tensor, version, records.memory_of(tensor))
            writes.log(target, place, kind or WriteKind.OP, Through.DIRECT)
    if not defer(recorder, call, outputs):
        recorder.new_nodes(call, outputs)


def defer(recorder: "Recorder", call: Call, outputs: Sequence[Tensor]) -> bool:
    """Leave a located call's nodes to the backlog. False if they need their records now."""
    place, schedule, backlog = call.place, recorder.watch.schedule, recorder.backlog
    if place is None or place.site not in schedule.seasoned or backlog.is_full:
        return False
    for tensor in call.written if len(call.inputs) > 1 else ():
        if type(tensor.grad_fn).__name__ == "CopySlices":  # Only the call can tell what it saved.
            return False
    held = [*call.inputs, *outputs] if place.site in schedule.saves_result else call.inputs
    storages, is_lent = internals.storages(held), False
    if any(map(_is_sparse, held)):
        return False
    for storage in storages:
        if storage is None:
            return False
        is_lent = is_lent or not (storage.resizable() or storage.is_shared())
    recorder.cuts.forget(outputs, call.inputs)
    backlog.add(call.first_node, place, map(id, storages), outputs)
    if is_lent:  # NumPy may write to it at any time, so its snapshot cannot wait.
        for op in nodes.made_by(call, outputs):
            lent = [saved for saved in op.saved if _is_lent(saved)]
            recorder.watch.keep(lent, place, call.inputs)
            backlog.add_snapshots(op.number, [saved for saved in lent if saved.snapshot])
    return True


def _is_lent(saved: records.SavedTensor) -> bool:
    storage: torch.UntypedStorage | None = saved.storage() if saved.storage else None
    return storage is not None and not storage.resizable()
