"""Under saved-tensor hooks, only the hooks see what goes in and what comes back. So wrap them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from grader.tracing import calls, internals, nodes, records, snapshots
from grader.tracing.checkpoints import CheckpointRegion
from grader.tracing.facts import HeldBy
from grader.tracing.nodes import Call
from grader.tracing.reads import Packed
from grader.tracing.recorder import Recorder
from grader.tracing.records import SavedTensor

Hook = Callable[..., Any]


def push(recorder: Recorder, original: Hook, pack: Hook, unpack: Hook) -> None:
    region = CheckpointRegion() if internals.is_checkpoint_hook(pack) else None

    def packing(tensor: Tensor) -> Packed:
        if internals.is_own_work():  # The mirror's twins are no business of the user's hooks.
            return Packed(_Own(tensor.detach()))
        call, saves = recorder.thread.call, []
        if call is None or not recorder.traces:
            return Packed(pack(tensor))
        with recorder.own_work():
            saves = _describe(recorder, call, tensor, HeldBy.RECOMPUTED if region else HeldBy.HOOKS)
        packed = Packed(pack(tensor), saves, (), region, region.incoming if region else 0)
        if not region:
            with recorder.own_work():
                packed = packed._replace(kept=_kept(recorder, call, packed))
        return packed

    def unpacking(packed: Packed) -> Any:
        if isinstance(packed.value, _Own):
            return packed.value.tensor
        node = internals.current_node()
        op = nodes.op_of(node) if node is not None else None
        check = next((c for c in reversed(recorder.checks) if c.has_hooks and op in c.runs), None)
        if check and internals.is_own_work() and id(packed) in check.hooks.unpacked:
            return check.hooks.unpacked[id(packed)]
        tensor = unpack(packed.value)
        if check and op and isinstance(tensor, Tensor):
            with recorder.own_work():
                check.hooks.unpack(op, packed, tensor)
        return tensor

    original(packing, unpacking)
    recorder.thread.regions.append(region)


def pop(recorder: Recorder, original: Hook) -> None:
    original()
    if recorder.thread.regions and (region := recorder.thread.regions.pop()):
        region.flows.clear()


class _Own:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def _describe(recorder: Recorder, call: Call, tensor: Tensor, held_by: HeldBy) -> list[SavedTensor]:
    number = call.first_node if call.name.endswith(".apply") else internals.next_node_number() - 1
    is_result = tensor.grad_fn is not None and internals.node_number(tensor.grad_fn) >= number
    saves = records.describe("packed", tensor, is_result, held_by)
    call.packed = [*call.packed, *((number, saved) for saved in saves)]
    if not is_result and saves[0].memory in map(records.known_memory, call.written):
        # `x *= x` saves x, and overwrites it before the call returns.
        snapshots.take(saves[0], recorder.watch.lines.now(call.place), snapshots.MAX_BYTES)
    return saves


def _kept(recorder: Recorder, call: Call, packed: Packed) -> list[SavedTensor]:
    """A hook may keep the tensor itself, or a copy in a buffer that something else reuses."""
    own = {saved.memory: saved for saved in packed.saves}
    found = []
    for tensor in calls.tensors((packed.value,)):
        if (memory := records.known_memory(tensor)) in own:
            found.append(own[memory])
        else:
            copies = records.describe("packed", tensor, False, HeldBy.HOOKS)
            recorder.watch.keep(copies, recorder.locate(call))
            found += copies
    return found
