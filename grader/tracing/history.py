"""A trace as one ordered record of plain values, which every picture is a view of.

While a program runs, its facts live on its nodes and storages, and die with them. That is what
keeps a long trace small. `freeze` gathers those of some graphs, and puts them in program order.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto

from grader.tracing.facts import Cut, HeldBy, Reading, Shape, Variable, Write
from grader.tracing.film import Film, Flow
from grader.tracing.places import Place
from grader.tracing.records import Memory, Op, SavedTensor, in_order


class Occasion(StrEnum):
    BACKWARD = auto()
    REFUSAL = auto()
    LOOK = auto()
    """Nothing ran. The graph was asked what a backward pass would find."""


@dataclass(frozen=True)
class Node:
    """A backward node, or a leaf."""

    name: str
    place: Place | None
    inputs: tuple[int, ...]
    cuts: tuple[Cut, ...]
    leaf_shape: Shape | None
    time: int = 0


@dataclass(frozen=True)
class Save:
    time: int
    number: int
    node: int
    role: str
    shape: Shape | None
    storage: int
    version: int | None
    held_by: HeldBy


@dataclass(frozen=True)
class Overwrite:
    time: int
    storage: int
    write: Write


@dataclass(frozen=True)
class Moment:
    """A time at which a graph's saved tensors were examined."""

    time: int
    occasion: Occasion
    place: Place | None
    roots: tuple[int, ...]
    skipped: tuple[int, ...]
    """Nodes behind the roots that this backward pass had no need to run."""
    faults: tuple[tuple[int, Reading], ...]
    """By the number of the save. Every other tensor that was read was intact."""


@dataclass(frozen=True)
class Free:
    """Backward has used a node's saved tensors, and let them go."""

    time: int
    node: int
    place: Place | None


Event = Save | Overwrite | Moment | Free


@dataclass(frozen=True)
class History:
    nodes: tuple[Node, ...] = ()
    """In the order of the forward pass: each after its inputs."""
    storages: tuple[Variable | None, ...] = ()
    events: tuple[Event, ...] = ()
    focus: int | None = None
    """The node that a finding is about, at the last moment."""
    film: Film | None = None

    @property
    def moments(self) -> list[Moment]:
        return [event for event in self.events if isinstance(event, Moment)]


@dataclass(eq=False)
class Examination:
    """A moment, while its graph is still made of live records."""

    time: int
    occasion: Occasion
    place: Place | None
    roots: Sequence[Op]
    skipped: Collection[Op] = ()
    faults: Mapping[SavedTensor, Reading] = field(default_factory=dict)
    flows: Mapping[Op, Flow] = field(default_factory=dict)


def freeze(examinations: Sequence[Examination], until: int, focus: Op | None = None) -> History:
    """All that is known, up to a time, about the graphs that were examined."""
    ops = in_order(root for each in examinations for root in each.roots)
    index = {op: position for position, op in enumerate(ops)}
    faulty = {saved for each in examinations for saved in each.faults}
    storages: dict[Memory | SavedTensor, int] = {}
    saves: dict[SavedTensor, Save] = {}
    events: list[Event] = []
    for node, op in enumerate(ops):
        for saved in op.saved:
            if not saved.is_minor or saved in faulty:
                storage = storages.setdefault(saved.memory or saved, len(storages))
                facts = (saved.role, saved.shape, storage, saved.version, saved.held_by)
                saves[saved] = Save(saved.time, len(saves), node, *facts)
        if op.freed_by:
            events.append(Free(op.freed_by.time, node, op.freed_by.place))
        elif any(saved.freed for saved in op.saved):  # By a backward pass that was not traced.
            events.append(Free(0, node, None))
    writes = {
        (storage, write)
        for memory, storage in storages.items()
        if isinstance(memory, Memory)
        for write in memory.recent
    }
    for each in examinations:
        read = {saves[s]: reading for s, reading in each.faults.items() if s in saves}
        writes |= {(save.storage, w) for save, reading in read.items() for w in reading.writes}
        roots, skipped = (tuple(index[op] for op in part) for part in (each.roots, each.skipped))
        faults = tuple((save.number, reading) for save, reading in read.items())
        events.append(Moment(each.time, each.occasion, each.place, roots, skipped, faults))
    events += [Overwrite(write.time, at, write) for at, write in sorted(writes, key=_when)]
    events = [*saves.values(), *(event for event in events if event.time <= until)]
    return History(
        tuple(_node(op, index) for op in ops),
        tuple(each.known_as if isinstance(each, Memory) else None for each in storages),
        tuple(sorted(events, key=lambda event: (event.time, isinstance(event, Free)))),
        index.get(focus) if focus else None,
        _film(examinations, index, saves),
    )


def _film(
    examinations: Sequence[Examination], index: Mapping[Op, int], saves: Mapping[SavedTensor, Save]
) -> Film | None:
    film = Film(
        {number: op.result for op, number in index.items() if op.result},
        {save.number: saved.values for saved, save in saves.items() if saved.values},
        {t: f for saved in saves if saved.memory for t, f in saved.memory.frames.items()},
        {e.time: {index[op]: f for op, f in e.flows.items()} for e in examinations if e.flows},
        {save.number: saved.fork for saved, save in saves.items() if saved.fork},
    )
    return film if film != Film() else None


def _when(pair: tuple[int, Write]) -> tuple[int, int]:
    return pair[1].time, pair[0]


def _node(op: Op, index: Mapping[Op, int]) -> Node:
    if op.leaf:
        memory, shape = op.leaf
        return Node(
            memory.variable.name if memory.variable else "", None, (), op.cuts, shape, op.time
        )
    return Node(op.name, op.place, tuple(index[each] for each in op.inputs), op.cuts, None, op.time)
