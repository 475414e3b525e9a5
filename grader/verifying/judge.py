"""Judge one backward pass by two witnesses.

The first is the gradient with every saved tensor copied. The second is the slope of the loss. A
pass is called wrong only if the step that is to blame has been found too.
"""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeGuard

import torch

from grader.tracing.facts import LeafError
from grader.verifying import slopes
from grader.verifying.judgement import ON_PURPOSE, Answer, Culprit, Doubt, Judgement, Slope, Way
from grader.verifying.replay import Gradients, Replay, Result
from grader.verifying.slopes import Ruler, norm
from grader.verifying.steps import Custom, Hook, Load, Pass, Step, Suspect, Unseen, leading_to

SAME = 1e-3
"""Two gradients of one tensor agree if they differ by less than this share."""
SLOPE = 0.01
LOW_PRECISION = 0.05
"""It takes the place of both in a program that computes in float16 or bfloat16."""
WRONG = 0.02
"""A custom backward that is off by less may be an approximation."""
_NEGLIGIBLE = 1e-5
"""Of the largest gradient in the pass."""
_SLOPES_OF_TENSORS = 8


class Judge:
    def __init__(self, one: Pass, declared: Collection[str], blamed: Collection[str]) -> None:
        """What a `blamed` Function does is not on purpose: the tracer has found its fault."""
        self._blamed = blamed
        self._pass, self._narrow = one, Replay(one, is_wide=False)
        self._actual = {
            w: self._narrow.zeros(w) if w.gradient is None else w.gradient for w in one.wanted
        }
        suspects = [each for each in reversed(one.steps) if _is_suspect(each, one)]
        allowed = [each for each in suspects if _is_declared(each, declared)]
        self._lines: dict[object, list[Suspect]] = {}
        for step in (each for each in suspects if each not in allowed):
            line = step.place and (step.place.file, step.place.line)
            self._lines.setdefault((step.name, line), []).append(step)
        names = tuple(dict.fromkeys(each.name for each in allowed))
        self._facts = Judgement(Answer.RIGHT, tensors=len(one.wanted), declared=names)
        self.meant: Gradients | None = None
        """The right gradient, once it is known."""

    def judge(self, needs_slope: bool = True) -> Judgement:
        one = self._pass
        if unseen := next((each for each in one.steps if isinstance(each, Unseen)), None):
            return replace(self._doubt(Doubt.UNSEEN), place=unseen.place)
        if not all(math.isfinite(norm(each)) for each in (*one.losses, *self._actual.values())):
            return self._doubt(Doubt.NOT_FINITE)
        if self._calls_other_ranks():
            return self._doubt(Doubt.PROCESSES)
        copied, result = self._narrow.gradient()
        if not self._reproduces(result):
            return self._doubt(Doubt.NOT_REPRODUCED)
        self.meant, errors = copied, self._errors(copied, self._tolerance(SAME))
        total = _distance(self._actual, copied)
        self._facts = replace(self._facts, copied_error=total, errors=errors)
        if not needs_slope and not self._lines:
            return self._facts
        ruler = self._calibrated(copied)
        if isinstance(ruler, Doubt):
            return self._doubt(Doubt.LOW_PRECISION if self._is_low else ruler)
        found = list(self._suspects(ruler, copied))
        if wrong := next((each for each in found if each.answer is Answer.WRONG), None):
            return wrong
        return self._doubt(Doubt.UNEXPLAINED) if errors else next(iter(found), self._facts)

    @property
    def _is_low(self) -> bool:
        return self._narrow.lowest_precision > 1e-6

    def _tolerance(self, usual: float) -> float:
        return LOW_PRECISION if self._is_low else usual

    def _doubt(self, doubt: Doubt) -> Judgement:
        return replace(self._facts, answer=Answer.CANNOT_TELL, doubt=doubt)

    def _calls_other_ranks(self) -> bool:
        """A replay of a custom Function might wait for them for ever."""
        group = torch.distributed
        has_others = group.is_available() and group.is_initialized() and group.get_world_size() > 1
        return has_others and any(isinstance(each, Custom) for each in self._pass.steps)

    def _reproduces(self, result: Result) -> bool:
        pairs = zip(result.losses, self._pass.losses, strict=True)
        return all(norm(a - b) <= self._tolerance(SAME) * norm(b) + 1e-6 for a, b in pairs)

    def _errors(self, meant: Gradients, tolerance: float) -> tuple[LeafError, ...]:
        floor = _NEGLIGIBLE * max(map(norm, meant.values()), default=0)
        found = []
        for wanted, actual in self._actual.items():
            moved, size = norm(meant[wanted] - actual), norm(meant[wanted])
            if not moved <= tolerance * size + floor:
                found.append(LeafError(wanted.name, tuple(actual.shape), moved / (size or moved)))
        return _worst_first(found)

    def _calibrated(self, copied: Gradients) -> Ruler | Doubt:
        """A ruler by which the slope agrees with the first witness, where no suspect has a say."""
        doubt, best = Doubt.NOISE, math.inf
        suspects = [
            step for line in self._lines.values() for step in line if not isinstance(step, Hook)
        ]
        for ruler in slopes.rulers(self._pass, self._narrow):
            try:
                direction = ruler.along(copied)
                seen, expected = ruler.measure(direction), slopes.claimed(copied, direction)
                is_usable = not suspects or self._reproduces(ruler.replay.run({}, suspects))
            except Exception:  # Some ops, and many custom kernels, have no float64.
                continue
            if (error := Slope(seen.slope, expected).error) < best:
                slope = Slope(seen.slope, slopes.claimed(self._actual, direction))
                best, self._facts = error, replace(self._facts, slope=slope)
                is_kink = ruler.replay.is_wide and seen.bend > abs(seen.slope - expected) / 2
                doubt = Doubt.KINK if is_kink else doubt
            if error <= self._tolerance(SLOPE):
                if is_usable:
                    return ruler
                doubt = Doubt.NOT_REPRODUCED
        return doubt

    def _suspects(self, ruler: Ruler, copied: Gradients) -> Iterator[Judgement]:
        """Try each line in the order of backward, and trust the others."""
        directions = (ruler.at_random(copied), ruler.along(copied)) if self._lines else ()
        trusting = [ruler.measure(each).slope for each in directions]
        for line in self._lines.values():
            step = line[0]
            if isinstance(step, Hook):
                yield self._blaming(Way.HOOK, step, self._doubt(Doubt.ON_PURPOSE))
                continue
            seen = [ruler.measure(each, line) for each in directions]
            gaps = [abs(each.slope - slope) for each, slope in zip(seen, trusting, strict=True)]
            if max(gaps) <= (SAME if ruler.replay.is_wide else SLOPE) and not self._is_low:
                continue
            way = Way.BACKWARD if step.name in self._blamed else _way(line, seen[0].is_flat)
            if way in ON_PURPOSE:
                if max(gaps) > self._tolerance(SAME):
                    yield self._blaming(way, step, self._doubt(Doubt.ON_PURPOSE))
                continue
            worst = gaps.index(max(gaps))
            slope = Slope(seen[worst].slope, slopes.claimed(self._actual, directions[worst]))
            facts = self._size_up(ruler, line, directions[worst], slope)
            if facts and seen[worst].bend > gaps[worst] / 2:
                yield self._blaming(way, step, self._doubt(Doubt.KINK))
            elif facts:
                yield self._blaming(way, step, facts)

    def _size_up(
        self, ruler: Ruler, line: Sequence[Step], direction: Gradients, slope: Slope
    ) -> Judgement | None:
        """Each tensor's error. None if there is none to speak of."""
        meant = None
        with suppress(Exception):  # A forward that uses NumPy, say, cannot be differentiated.
            opened = ruler.replay.gradient(line)[0]
            missed = abs(slopes.claimed(opened, direction) - slope.measured)
            meant = opened if missed <= abs(slope.claimed - slope.measured) / 20 else None
        tolerance = self._tolerance(SAME)
        errors = self._errors(meant, tolerance) if meant else self._errors_of_slopes(ruler, line)
        facts = replace(self._facts, errors=errors, errors_are_of_slopes=not meant, slope=slope)
        if meant and not errors:
            return None
        if self._is_low or not errors or (errors[0].error or 0) < WRONG:
            doubt = Doubt.LOW_PRECISION if self._is_low else Doubt.SLIGHT if errors else Doubt.NOISE
            return replace(facts, answer=Answer.CANNOT_TELL, doubt=doubt)
        self.meant = meant and {w: g.to(w.tensor.dtype) for w, g in meant.items()}
        return replace(facts, answer=Answer.WRONG)

    def _errors_of_slopes(self, ruler: Ruler, line: Sequence[Step]) -> tuple[LeafError, ...]:
        steps = leading_to((value for step in line for value in step.reads), self._pass.steps)
        behind = {id(step.leaf) for step in steps if isinstance(step, Load)}
        found = []
        for wanted in [w for w in self._actual if id(w.tensor) in behind][:_SLOPES_OF_TENSORS]:
            own = {wanted: self._actual[wanted]}
            direction = ruler.along(own) if norm(own[wanted]) else ruler.at_random(own)
            claimed = slopes.claimed(own, direction)
            trusting, trying = (ruler.measure(direction, each).slope for each in ((), line))
            if abs(trusting - claimed) <= SLOPE * max(abs(trying), abs(claimed)):
                error = abs(trying - claimed) / (abs(trying) or abs(claimed) or 1)
                found += [LeafError(wanted.name, tuple(wanted.tensor.shape), error)]
        return _worst_first([each for each in found if (each.error or 0) > SLOPE])

    def _blaming(self, way: Way, step: Suspect, facts: Judgement) -> Judgement:
        return replace(facts, culprit=Culprit(way, step.name, step.place))


def _is_suspect(step: Step, one: Pass) -> TypeGuard[Suspect]:
    if isinstance(step, Hook):
        return one.key in step.added
    # The slope in a tensor that is no leaf depends on whether it is nudged before a write.
    is_clear = isinstance(step, Custom) or not any(each.value for each in one.wanted)
    return isinstance(step, Suspect) and is_clear


def _is_declared(step: Suspect, declared: Collection[str]) -> bool:
    stack = step.place.stack if step.place else ()
    lines = {f"{os.path.basename(place.file)}:{place.line}" for place in stack}
    lines |= {str(step.place.line)} if step.place else set()
    return any(each == step.name or os.path.basename(each) in lines for each in declared)


def _way(line: Sequence[Suspect], is_flat: bool) -> Way:
    customs = [step for step in line if isinstance(step, Custom)]
    if is_flat:
        return Way.FLAT
    if any(not edit.is_declared for step in customs for edit in step.edits):
        return Way.NOT_MARKED_DIRTY
    if customs:
        return Way.IDENTITY if all(step.is_identity for step in customs) else Way.BACKWARD
    return Way.UNRECORDED_WRITE


def _distance(actual: Gradients, meant: Gradients) -> float:
    moved = math.hypot(*(norm(actual[w] - meant[w]) for w in meant))
    return moved and moved / (math.hypot(*map(norm, meant.values())) or moved)


def _worst_first(errors: list[LeafError]) -> tuple[LeafError, ...]:
    return tuple(sorted(errors, key=lambda each: -(each.error or 0)))
