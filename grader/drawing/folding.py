"""Make a large graph fit a screen: keep the fault's neighbourhood, and fold the rest by module."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from os.path import commonprefix

from grader.tracing.snapshot import Snapshot, Step

FOLD_ABOVE = 40
_FEW = 8
_NEIGHBOURS = 1


@dataclass(frozen=True)
class Fold:
    members: tuple[int, ...]
    label: str


@dataclass(frozen=True)
class Plan:
    shown: tuple[int, ...]
    """Steps with a row of their own."""
    beside: frozenset[int]
    """Leaves, and the transposes of leaves that Linear makes: drawn beside each step that reads them."""
    folds: tuple[Fold, ...] = ()


def focus_of(snapshot: Snapshot) -> int | None:
    """The step of the finding; failing that, the first fault that backward would meet."""
    if snapshot.focus is not None:
        return snapshot.focus
    faulty = (i for i, step in enumerate(snapshot.steps) if any(k.faulty for k in step.kept))
    return max(faulty, default=None)


def plan(snapshot: Snapshot) -> Plan:
    steps = snapshot.steps
    leaves = {i for i, step in enumerate(steps) if step.leaf_shape is not None}
    transposes = {
        i
        for i, step in enumerate(steps[:-1])
        if step.name == "TBackward0" and {*step.inputs} <= leaves
    }
    beside = frozenset(leaves | {i for i in transposes if steps[i].inputs})
    ops = [i for i in range(len(steps)) if i not in beside]
    if len(steps) <= FOLD_ABOVE or len(ops) <= _FEW:
        return Plan(tuple(ops), beside)
    focus = focus_of(snapshot)
    shown = {ops[-1]}
    if focus is not None:
        at = ops.index(focus)
        shown |= set(ops[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1])
        writers = {w.place for kept in steps[focus].kept for w in kept.writes if w.place}
        shown |= set([i for i in ops[at:] if steps[i].place in writers][:1])
    elif snapshot.refused or not any(step.place and step.place.module for step in steps):
        shown |= set(ops[:2] + ops[-5:])
    runs = [list(run) for kept, run in groupby(ops, shown.__contains__) if not kept]
    budget = 2 if len(shown) > 1 else 9
    folds = [fold for run in runs for fold in _by_module(steps, run, budget)]
    return Plan(tuple(sorted(shown)), beside, tuple(folds))


def _by_module(steps: Sequence[Step], run: list[int], budget: int) -> list[Fold]:
    """Split a run of steps into at most `budget` folds, where the module changes most."""
    paths = [place.module.split(".") if (place := steps[i].place) else [""] for i in run]
    # A step of a parent module, such as a residual add, stays with the child before it.
    for at in range(1, len(paths)):
        if paths[at - 1][: len(paths[at])] == paths[at]:
            paths[at] = paths[at - 1]
    shared = {
        at: len(commonprefix(paths[at - 1 : at + 1]))
        for at in range(1, len(run))
        if paths[at] != paths[at - 1]
    }
    # The latest of equal seams is the nearest to the fault or the loss.
    seams = sorted(sorted(shared, key=lambda at: (shared[at], -at))[: budget - 1])
    folds = []
    for start, end in zip([0, *seams], [*seams, len(run)], strict=True):
        first, last = paths[start], paths[end - 1]
        common = list(commonprefix(paths[start:end]))
        depth = len(common) + 1 + (len(common) + 1 < len(last) and last[len(common) + 1].isdigit())
        label = ".".join(common)
        if first[:depth] != last[:depth] and first != [""] and last != [""]:
            label = ".".join(first[:depth]) + " … " + ".".join(last[len(common) : depth])
        folds.append(Fold(tuple(run[start:end]), label))
    return folds
