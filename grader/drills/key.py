"""What a drill's starter does when it is run, which is the key to its two questions."""

from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache

from grader.checking import find_lines, limits
from grader.drills import course
from grader.drills.generator import Drill
from grader.tracing import internals, session
from grader.tracing.film import Filming
from grader.tracing.history import History, Save


class Happens(StrEnum):
    RESULT = auto()
    INPUT = auto()
    WEIGHT = auto()
    SILENT = auto()


MEANS = {
    Happens.RESULT: "Backward raises, because an operation's saved result was overwritten.",
    Happens.INPUT: "Backward raises, because a saved input, index or mask was overwritten.",
    Happens.WEIGHT: "Backward raises, because a layer's weight was overwritten.",
    Happens.SILENT: "Nothing raises, and the gradient is wrong.",
}


@dataclass(frozen=True)
class Key:
    happens: frozenset[Happens]
    """More than one, if the write spoils several saved tensors."""
    lines: find_lines.Key
    calls: frozenset[int]
    """The lines that call a helper or a module in which the write is made."""


def traced(drill: Drill, filming: Filming = Filming.OFF) -> tuple[session.Session, bool]:
    """The trace of the starter, and whether it raised."""
    trace = session.Session(detailed=True, filming=filming)
    try:
        with limits.contained(), trace:
            course.run(drill, f"{drill.code}\n\n\n{drill.trial}", _file(drill))
    except RuntimeError as error:
        if not internals.is_stale_error(str(error)):
            raise
        return trace, True
    return trace, False


@lru_cache(maxsize=64)
def of(drill: Drill) -> Key:
    trace, raises = traced(drill)
    lines = find_lines.key_of(trace, _file(drill), drill.code.count("\n") + 1, raises)
    history = lines.history
    spoilt = {number for moment in history.moments for number, _ in moment.faults}
    saves = [each for each in history.events if isinstance(each, Save) and each.number in spoilt]
    happens = {_what(history, each) for each in saves} if raises else {Happens.SILENT}
    writes = (w for moment in history.moments for _, read in moment.faults for w in read.writes)
    calls = {caller.line for each in writes if each.place for caller in each.place.callers}
    return Key(frozenset(happens), lines, frozenset(calls))


def _what(history: History, save: Save) -> Happens:
    variable = history.storages[save.storage]
    if variable and variable.name.endswith(".weight"):
        return Happens.WEIGHT
    return Happens.RESULT if save.role == "result" else Happens.INPUT


def _file(drill: Drill) -> str:
    return f"{drill.name}.py"
