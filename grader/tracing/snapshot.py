"""A graph at one moment, as plain values that the pictures are drawn from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from grader.tracing.places import Place
from grader.tracing.records import Cut, Memory, Op, Pass, Saved, Write


@dataclass(frozen=True)
class Kept:
    """A saved tensor. None stands for what cannot be known."""

    role: str
    shape: tuple[int, ...] | None
    version: int | None
    now: int | None
    state: str
    """held, stale, silent or freed."""
    block: int
    """Its index in Snapshot.blocks; equal for tensors that share memory."""
    time: int
    writes: tuple[Write, ...]
    """The writes to blame, if it is faulty."""

    @property
    def faulty(self) -> bool:
        return self.state in ("stale", "silent")


@dataclass(frozen=True)
class Step:
    """A backward node, or a leaf."""

    name: str
    place: Place | None
    inputs: tuple[int, ...]
    kept: tuple[Kept, ...]
    cuts: tuple[Cut, ...]
    leaf_shape: tuple[int, ...] | None
    freed_by: Pass | None


@dataclass(frozen=True)
class Block:
    """One storage."""

    name: str
    writes: tuple[Write, ...]


@dataclass(frozen=True)
class Snapshot:
    steps: tuple[Step, ...] = ()
    """In the order of the forward pass: each after its inputs."""
    blocks: tuple[Block, ...] = ()
    passes: tuple[Pass, ...] = ()
    focus: int | None = None
    """The step that the finding is about."""
    refused: Place | None = None


def behind(roots: Sequence[Op]) -> set[Op]:
    seen, pending = set(roots), list(roots)
    while pending:
        for op in pending.pop().inputs:
            if op not in seen:
                seen.add(op)
                pending.append(op)
    return seen


def in_order(roots: Sequence[Op]) -> list[Op]:
    """The ops behind `roots` in program order, each leaf just before its first use."""
    seen = behind(roots)
    ordered: dict[Op, None] = {}
    for start in sorted(seen, key=lambda op: (op.leaf is not None, op.number)):
        # Threads number their nodes apart, so numbers alone may put an op before its input.
        path = [start]
        while path:
            waiting = [op for op in path[-1].inputs if op not in ordered]
            if waiting:
                path += reversed(waiting)
            else:
                ordered[path.pop()] = None
    return list(ordered)


def role_of(saved: Saved) -> str:
    if saved.slot.startswith("ctx."):
        return saved.slot
    if saved.is_result:
        return "result"
    plain = saved.slot.partition("[")[0]
    return plain if plain in ("weight", "bias", "mask", "index", "indices", "target") else "input"


def version_now(saved: Saved) -> int | None:
    if saved.now is not None or saved.memory is None:
        return saved.now
    counted = saved.memory.version_after(saved.time)
    return saved.version if counted is None else counted


def take(
    roots: Sequence[Op],
    passes: Iterable[Pass] = (),
    focus: Op | None = None,
    before: Pass | None = None,
    refused: Place | None = None,
) -> Snapshot:
    """Freeze the graph behind `roots`; with `before`, as that backward pass found it."""
    ops = in_order(roots)
    index = {op: position for position, op in enumerate(ops)}
    numbers: dict[Memory | Saved, int] = {}
    steps = []
    for op in ops:
        freed_by = None if op.freed_by is before else op.freed_by
        kept = tuple(
            _kept(
                saved,
                numbers.setdefault(saved.memory or saved, len(numbers)),
                freed=saved.freed and (op.freed_by is None or freed_by is not None),
                until=op.freed_by.time if op.freed_by else None,
            )
            for saved in op.saved
            if saved.keeper != "replay" or saved.state != "held"
        )
        name = (op.leaf[0].name if op.leaf[0] else "") if op.leaf else op.name
        inputs = tuple(index[each] for each in op.inputs)
        shape = op.leaf[1] if op.leaf else None
        steps.append(Step(name, op.place, inputs, kept, op.cuts, shape, freed_by))
    blocks = tuple(_block(each) if isinstance(each, Memory) else Block("", ()) for each in numbers)
    position = index.get(focus) if focus else None
    return Snapshot(tuple(steps), blocks, tuple(passes), position, refused)


def _block(memory: Memory) -> Block:
    return Block(memory.label, tuple(memory.recent))


def _kept(saved: Saved, block: int, freed: bool, until: int | None) -> Kept:
    state, now = saved.state, version_now(saved)
    if state == "held" and until is not None:
        now = saved.version  # It was intact when backward read it; later writes are harmless.
    if state == "held" and freed:
        state = "freed"
    elif state == "held" and saved.keeper in ("node", "sealed") and now != saved.version:
        state = "stale"
    writes = tuple(culprits(saved)) if state in ("stale", "silent") else ()
    return Kept(role_of(saved), saved.shape, saved.version, now, state, block, saved.time, writes)


def culprits(saved: Saved) -> list[Write]:
    """The writes to blame for a saved tensor's state."""
    writes = saved.writes()
    if saved.state != "silent":
        return [write for write in writes if write.version is not None] or writes
    if not writes and saved.memory and saved.memory.shared_at:
        return [Write(saved.time + 1, saved.memory.shared_at, "shared", "", None)]
    return writes
