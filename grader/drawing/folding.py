"""Make a large graph fit a screen: keep the fault's neighbourhood, and fold the rest by module."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise, repeat
from os.path import commonprefix

from grader.tracing.snapshot import Snapshot, Step

FOLD_ABOVE = 40
_FEW = 8


@dataclass(frozen=True)
class Fold:
    members: tuple[int, ...]
    label: str


@dataclass(frozen=True)
class Plan:
    shown: tuple[int, ...]
    """Steps with a row of their own."""
    beside: frozenset[int]
    """Leaves, and the transposes of leaves that Linear makes: drawn beside each step that reads
    them.
    """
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
    focus = focus_of(snapshot)
    # With a fault to find, saved tensors and extra arrows count too.
    clutter = sum(len(step.kept) + max(len(step.inputs) - 1, 0) for step in steps)
    boxes = len(steps) + (0 if focus is None else clutter)
    if boxes <= FOLD_ABOVE or len(ops) <= _FEW:
        return Plan(tuple(ops), beside)
    shown = {ops[-1]}
    if focus is not None:
        later = ops[ops.index(focus) + 1 :]
        writers = {w.place for kept in steps[focus].kept for w in kept.writes if w.place}
        shown |= {focus, *sorted(set(steps[focus].inputs) - beside)[-1:]}
        shown |= set([i for i in later if focus in steps[i].inputs][:1])
        shown |= set([i for i in later if steps[i].place in writers][:1])
    elif snapshot.refused or not any(step.place and step.place.module for step in steps):
        shown |= set(ops[:2] + ops[-5:])
    runs = [list(run) for kept, run in groupby(ops, shown.__contains__) if not kept]
    # What leads up to a fault gets two folds; a healthy model gets a tour.
    budgets = chain([2 if len(shown) > 1 else 9], repeat(1))
    folds = [fold for run in runs for fold in _by_module(steps, run, next(budgets))]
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
    spans = pairwise([0, *seams, len(run)])
    return [
        Fold(tuple(run[a:b]), _label(steps, [path for path in paths[a:b] if path != [""]]))
        for a, b in spans
    ]


def _label(steps: Sequence[Step], paths: list[list[str]]) -> str:
    """A module's path if the fold holds all of it; otherwise from which child to which."""
    if not paths:
        return ""
    common = list(commonprefix(paths))
    whole = ".".join(common)
    first, last = (_child(path, len(common)) for path in (paths[0], paths[-1]))
    under = (
        s
        for s in steps
        if s.place and s.name != "TBackward0" and f"{s.place.module}.".startswith(f"{whole}.")
    )
    if first == last or (whole and sum(1 for _ in under) <= len(paths)):
        return whole
    start = len(common) - (bool(common) and last[-1].isdigit() and len(last) == len(common) + 1)
    return f"{'.'.join(first)} … {'.'.join(last[start:])}"


def _child(path: list[str], depth: int) -> list[str]:
    """One level below `depth`, and its index too if it is a list of layers."""
    here, below = "".join(path[depth : depth + 1]), "".join(path[depth + 1 : depth + 2])
    return path[: depth + 1 + (below.isdigit() and not here.isdigit())]
