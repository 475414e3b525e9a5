"""Ask a graph whether its saved tensors are still as they were saved."""

from collections.abc import Iterable, Mapping, Sequence

from grader.tracing import internals, names, places, reads, records, replay
from grader.tracing.facts import Harm, HeldBy, Reading, State, Unmeasured, Variable, Write, tick
from grader.tracing.harm import unmeasured
from grader.tracing.history import Examination, Occasion
from grader.tracing.internals import Node
from grader.tracing.places import Place
from grader.tracing.records import Op, SavedTensor
from grader.tracing.snapshots import Point

_CHECKED = (HeldBy.NODE, HeldBy.COPY_SLICES)


def stale_in(op: Op, node: Node) -> list[tuple[SavedTensor, Reading, str]]:
    """The saved tensors that PyTorch would refuse to read, each with its error."""
    # Reading what hooks hold would run them, and PyTorch 2.6 does not say that they are there.
    if op.freed_by or all(each.held_by not in _CHECKED for each in op.saved):
        return []
    slots = {slot.name: slot for slot in internals.slots(node) if slot.checked}
    found = []
    for saved in op.saved:
        # A list of tensors is read as one, so its error does not say which of them is stale.
        slot = slots.get(saved.slot) or slots.get(saved.slot.partition("[")[0])
        counted = saved.counted_version()
        if saved.held_by is HeldBy.COPY_SLICES and counted is not None:
            found.append((saved, stale(saved, counted), ""))
        elif saved.held_by is not HeldBy.NODE or slot is None:
            continue
        elif slot.state == "freed":
            saved.freed = True
        elif slot.state == "stale":
            shape, version, now = internals.read_stale_error(slot.error)
            if slot.name == saved.slot or (shape, version) == (saved.shape, saved.version):
                found.append((saved, stale(saved, counted if now is None else now), slot.error))
    if len(found) > 1 and "[" in found[0][0].slot:
        return [each for each in found if each[1].writes] or found
    return found


def stale(saved: SavedTensor, version: int | None) -> Reading:
    writes = saved.writes()
    counted = [write for write in writes if write.version is not None]
    return Reading(State.STALE, version, tuple(counted or writes))


def changed(saved: SavedTensor, writes: Sequence[Write], harm: Harm) -> Reading:
    counted = None if saved.held_by is HeldBy.NODE else saved.counted_version()
    version = saved.version if counted is None else counted
    return Reading(State.CHANGED, version, tuple(writes), harm)


def changed_in(op: Op, node: Node, now: Point) -> dict[SavedTensor, Reading]:
    """The changes that would matter to a node which has not run."""
    found = {saved: saved.fault for saved in op.saved if saved.fault}
    changes = [] if op.freed_by else reads.changes_in(op, node, now)
    is_packed = any(saved.held_by in (HeldBy.HOOKS, HeldBy.RECOMPUTED) for saved in op.saved)
    for change in replay.probe(node, changes) if changes and not is_packed else ():
        unknown = unmeasured(op, Unmeasured.NO_GRADIENT)
        found |= {saved: changed(saved, writes, unknown) for saved, writes in change.blamed}
    return found


def look(
    root: Op | None,
    graph: Mapping[Op, Node] | None = None,
    occasion: Occasion = Occasion.LOOK,
    place: Place | None = None,
) -> Examination:
    """What backward would find if it ran now. Without the real nodes, the logged writes tell."""
    faults: dict[SavedTensor, Reading] = {}
    roots = [root] if root else []
    for op in records.behind(roots):
        if graph is None:
            checked = (s for s in op.saved if s.held_by in _CHECKED)
            versions = {saved: saved.counted_version() for saved in checked if not saved.freed}
            faults |= {s: stale(s, now) for s, now in versions.items() if now is not None}
            continue
        faults |= changed_in(op, graph[op], Point(place or places.locate("").place))
        faults |= {saved: reading for saved, reading, _ in stale_in(op, graph[op])}
    return Examination(tick(), occasion, place, roots, faults=faults)


def name_storages(scope: dict[str, object] | None = None) -> None:
    for name, tensor in names.named_tensors(places.user_frames(), scope):
        if (memory := records.known_memory(tensor)) and not memory.variable:
            memory.variable = Variable(name, () if tensor.is_nested else tuple(tensor.shape))


def name_leaves(ops: Iterable[Op]) -> None:
    """Search the user's variables, but only when the graph has a leaf not yet searched for."""
    new = [op.leaf[0] for op in ops if op.leaf and not op.leaf[0].searched]
    if new:
        name_storages()
    for memory in new:
        memory.searched = True
