"""Autocast casts each weight once and keeps the copy, which a later update does not reach."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from grader.tracing import calls, harm, readings, records
from grader.tracing.facts import HeldBy, Unmeasured, tick
from grader.tracing.nodes import Call
from grader.tracing.records import Op


def check(
    call: Call, made: Sequence[Op], outputs: Sequence[Tensor], rerun: Callable[[], object]
) -> None:
    """If the call used a copy that is older than a write, measure what a new one would give."""
    weights = {records.memory_of(t): t for t in call.inputs if t.requires_grad and t.is_leaf}
    last, error = max(made, key=lambda op: op.number), None
    casts = (each for op in made for each in op.inputs if each.name == "ToCopyBackward0")
    leaves = [(cast, *cast.inputs[0].leaf) for cast in casts if cast.inputs and cast.inputs[0].leaf]
    for cast, memory, _ in sorted(leaves, key=lambda each: -len(each[2])):  # Weight before bias.
        if memory not in weights:
            continue
        if cast in made:
            memory.cast_at = tick()
        elif (
            memory.cast_at and not call.written and (writes := memory.writes_after(memory.cast_at))
        ):
            error = _forward_error(outputs, rerun) if error is None else error
            if error:
                readings.name_storages()
                saved = records.describe("weight", weights[memory], False, HeldBy.AUTOCAST)[0]
                saved.time = memory.cast_at
                found = harm.unmeasured(last, Unmeasured.FORWARD, error)
                saved.fault = readings.changed(saved, writes, found)
                last.saved = [*last.saved, saved]


def _forward_error(outputs: Sequence[Tensor], rerun: Callable[[], object]) -> float:
    """Autocast keeps no copy of a tensor that needs no gradient, so `rerun` detaches them."""
    devices = {each.device for each in outputs if each.device.type == "cuda"}
    with torch.no_grad(), torch.random.fork_rng(devices):
        return harm.relative_error(calls.tensors((rerun(),))[0], outputs[0])
