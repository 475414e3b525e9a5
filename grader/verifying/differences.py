"""How one run of a program differs from another."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum, auto
from itertools import zip_longest
from typing import NamedTuple

from grader.tracing.facts import LeafError
from grader.tracing.places import Place
from grader.verifying.runs import Ending, Run, SeenPass, Sketch, Term

SAME = 1e-5
SAME_AFTER_MENDING = 1e-3
"""A mended gradient is rounded differently, and training makes the difference grow."""
_NUMBER = re.compile(r"([-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)")
_TIME = re.compile(
    r"\d[\d.]* ?(?:[mµun]?s|secs?|seconds|it/s|s/it|\w+/s(?:ec)?)\b|\d+:\d\d[:\d.,]*"
)
_GRAD_FN = re.compile(r"grad_fn=<\w+>")


class What(StrEnum):
    LOSS = auto()
    GRADIENT = auto()
    PASSES = auto()
    OUTPUT = auto()
    STATE = auto()


class Difference(NamedTuple):
    what: What
    number: int = 0
    """Of the pass, or of the printed line."""
    errors: tuple[LeafError, ...] = ()
    texts: tuple[str, ...] = ()
    """The two losses, counts or lines."""


class LostTerm(NamedTuple):
    """A term of the loss that has stopped training some tensors."""

    number: int
    position: int
    terms: int
    place: Place | None
    names: tuple[str, ...]
    still_reaches: tuple[str, ...]


def in_learning(before: Run, after: Run) -> Iterator[Difference]:
    """In the order of the passes. Two runs that have parted are compared no further."""
    tolerance = _tolerance(before)
    for old, new in zip(before.passes, after.passes, strict=False):
        found = []
        losses = zip_longest(old.losses, new.losses)
        if any(a is None or a.distance(b) > tolerance for a, b in losses):
            sums = (sum(float(each.numbers.sum()) for each in p.losses) for p in (old, new))
            found.append(Difference(What.LOSS, old.number, texts=tuple(f"{x:.6g}" for x in sums)))
        is_faulty = after.findings and new is after.passes[-1]
        if not is_faulty and (errors := _gradient_errors(old, new, max(tolerance, 1e-4))):
            found.append(Difference(What.GRADIENT, old.number, errors))
        if found:
            yield from found
            return


def first(before: Run, after: Run, noisy_lines: Collection[int] = ()) -> Difference | None:
    """If `after` was stopped by a fault, it is compared as far as it came."""
    if found := next(in_learning(before, after), None):
        return found
    counts = [len(each.finished_passes) for each in (before, after)]
    if not after.findings and (counts[0] != counts[1] or before.ending is not after.ending):
        return Difference(What.PASSES, texts=tuple(map(str, counts)))
    is_whole = before.ending is after.ending is Ending.FINISHED
    for number, old, new in _lines(before, after, is_whole):
        if number not in noisy_lines and not _reads_the_same(old, new, _tolerance(before)):
            return Difference(What.OUTPUT, number, texts=(old, new))
    errors = [
        LeafError(name, old.shape, old.distance(after.state[name]))
        for name, old in before.state.items()
        if name in after.state and old.distance(after.state[name]) > _tolerance(before)
    ]
    return Difference(What.STATE, errors=tuple(errors)) if errors else None


def noisy_lines(run: Run, again: Run) -> set[int]:
    """The printed lines that differ between two runs of the very same program."""
    return {number for number, old, new in _lines(run, again, True) if old != new}


def lost_terms(before: Run, after: Run) -> list[LostTerm]:
    """Of the first pass that has any. Tensors that have been renamed are left out."""
    known = {name for each in after.passes for term in each.terms for name in term.reaches}
    known |= {sketch.name for each in after.passes for sketch in each.gradients or ()}
    old_names = {name for each in before.passes for term in each.terms for name in term.reaches}
    for old, new in zip(before.passes, after.passes, strict=False):
        found = []
        for position, (term, twin) in enumerate(_paired_terms(old.terms, new.terms)):
            kept = twin.reaches if twin else ()
            if old_names & known and (names := tuple(n for n in term.reaches if n not in kept)):
                place = twin.place if twin else term.place
                found.append(LostTerm(old.number, position, len(old.terms), place, names, kept))
        if found and new.terms and old.has_inputs == new.has_inputs:
            return found
    return []


def _paired_terms(old: Sequence[Term], new: Sequence[Term]) -> list[tuple[Term, Term | None]]:
    """By their lines' text, and those that are left by their order."""
    left, twins = list(new), list[Term | None]()
    for term in old:
        same = (t for t in left if t.place and term.place and t.place.source == term.place.source)
        twins.append(twin := next(same, None))
        left = [each for each in left if each is not twin]
    if len(left) == twins.count(None):
        twins = [twin or left.pop(0) for twin in twins]
    return list(zip(old, twins, strict=True)) if len(left) <= twins.count(None) else []


def _tolerance(reference: Run) -> float:
    return SAME_AFTER_MENDING if any(each.was_mended for each in reference.passes) else SAME


def _gradient_errors(old: SeenPass, new: SeenPass, tolerance: float) -> tuple[LeafError, ...]:
    if old.gradients is None or new.gradients is None:
        return ()
    floor = SAME * max((each.size for each in old.gradients), default=0)
    found = []
    for a, b in _paired(old.gradients, new.gradients):
        if (b is None and new.has_inputs and not old.has_inputs) or not (one := a or b):
            continue  # It was not asked for.
        error = a.distance(b) if a else 1.0
        if error > tolerance and error * (one.size or math.inf if a and b else one.size) > floor:
            found.append(LeafError((b or one).name, one.shape, error))
    return tuple(sorted(found, key=lambda each: -(each.error or 0)))


def _paired(
    old: Sequence[Sketch], new: Sequence[Sketch]
) -> Iterator[tuple[Sketch | None, Sketch | None]]:
    """By name; and those that have none in common by shape, in the order of their first use."""
    shared = {each.name for each in old} & {each.name for each in new} - {""}
    left = list(new)
    for sketch in old:
        twins = (
            n
            for n, each in enumerate(left)
            if (each.name == sketch.name if sketch.name in shared else each.name not in shared)
            and each.shape == sketch.shape
        )
        position = next(twins, None)
        yield sketch, None if position is None else left.pop(position)
    yield from ((None, each) for each in left)


def _lines(before: Run, after: Run, is_whole: bool) -> Iterator[tuple[int, str, str]]:
    old, new = before.output.splitlines(), after.output.splitlines()
    pairs = zip_longest(old, new, fillvalue="") if is_whole else zip(old, new, strict=False)
    return ((number, *pair) for number, pair in enumerate(pairs, 1))


def _reads_the_same(old: str, new: str, tolerance: float) -> bool:
    """Timings, the names of nodes, and differences that are only rounding do not count."""
    first, second = (_NUMBER.split(_TIME.sub("", _GRAD_FN.sub("", each))) for each in (old, new))
    return first[::2] == second[::2] and all(
        math.isclose(float(a), float(b), rel_tol=10 * tolerance)
        for a, b in zip(first[1::2], second[1::2], strict=True)
    )
