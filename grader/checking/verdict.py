"""From observations to a verdict: the score, the reason, and what the learner is shown."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from grader.checking import judge, limits, plain, quiz
from grader.checking.course import Course
from grader.checking.exercise import Function, Quiz
from grader.checking.observation import Observation
from grader.checking.observe import PUBLIC, CaseId, observe
from grader.drawing.cards import Block, Card, Code, Line, Text, prose, words
from grader.drawing.graph import Graph
from grader.drawing.timeline import timeline
from grader.errors import UnusableInput

FOR_CREDIT_CASES = PUBLIC[:3]
_HIDDEN = {
    "stale": "autograd raises",
    "error": "it raises an error or hits a limit",
    "value": "the result is wrong",
    "input-changed": "it changes the caller's tensors",
    "no-gradient": "a gradient is missing",
    "gradient": "a gradient is wrong",
    "memory": "it is over the memory budget",
}


@dataclass(frozen=True)
class Outcome:
    exercise: str
    reason: str
    score: int
    max_score: int
    title: str
    blocks: Sequence[Block] = field(default=(), repr=False)
    resembles: str = ""
    """The known wrong fix that it behaves like."""

    @property
    def passed(self) -> bool:
        return self.reason == "passed"

    @property
    def message(self) -> str:
        return "\n".join(filter(None, [self.title, words(self.blocks)]))

    def card(self) -> Card:
        state = "passed" if self.passed else "not solved yet"
        title = f"{'✓' if self.passed else '✗'} `{self.exercise}`: {state}"
        title += f" ({self.score}/{self.max_score})" if self.max_score else ""
        return Card(
            "good" if self.passed else "bad", title, [Text(self.title, strong=True), *self.blocks]
        )


def public_cases(course: Course) -> Sequence[CaseId]:
    return FOR_CREDIT_CASES if course.for_credit else PUBLIC


def graded_cases(seed: str) -> list[CaseId]:
    """What a class is marked on: the cases that students see, then the hidden ones."""
    return [*FOR_CREDIT_CASES, *((seed, index) for _, index in PUBLIC)]


@lru_cache(maxsize=2048)
def observed(course: Course, name: str, function: Function, case: CaseId) -> Observation:
    """One of the course's own answers, on the CPU. A slow machine is no fault of theirs."""
    return next(observe(function, course.exercise(name), [case], seconds=300))


@lru_cache(maxsize=2048)
def expected(course: Course, name: str, case: CaseId) -> Observation:
    exercise = course.exercise(name)
    if isinstance(exercise, Quiz):
        return Observation(predictions=quiz.truths(exercise))
    if course.for_credit:
        stored = json.loads((course.root / "expected" / f"{name}.json").read_bytes())
        return plain.decode(Observation, stored[case[1]])
    seen = observed(course, name, course.reference(name), case)
    if seen.error:
        raise UnusableInput(f"The reference for {name} fails, so mend it: {seen.error}")
    return seen


def check(
    course: Course, name: str, function: Function, device: str, cases: Sequence[CaseId] = ()
) -> Outcome:
    exercise, cases = course.exercise(name), cases or public_cases(course)
    for case in cases:  # First, so that PyTorch's lazy imports are not on the answer's clock.
        expected(course, name, case)
    if device == "meta":
        # Meta tensors have no values, but refuse to mix with the CPU's just as a GPU's do.
        rehearsal = [
            s for s in observe(function, exercise, cases[:1], device) if judge.mixes_devices(s)
        ]
        if rehearsal:
            return decide(course, name, rehearsal, cases)
        device = "cpu"
    return decide(
        course, name, list(observe(function, exercise, cases, device, limits.SECONDS)), cases
    )


def decide(
    course: Course, name: str, seen: Sequence[Observation], cases: Sequence[CaseId]
) -> Outcome:
    """Judge observations, which may have been made in another process."""
    exercise = course.exercise(name)
    if isinstance(exercise, Quiz) and not seen[0].error:
        true = expected(course, name, cases[0]).predictions
        score, title, rows = quiz.score(exercise, seen[0], true, explain=not course.for_credit)
        reason = "passed" if score == exercise.points else "value"
        return Outcome(name, reason, score, exercise.points, title, rows)
    faults = [
        (fault, each, case)
        for each, case in zip(seen, cases, strict=False)
        if (fault := judge.judge(each, expected(course, name, case)))
    ]
    if not faults and len(seen) == len(cases):
        title = f"The values and gradients are right in all {len(cases)} cases."
        blocks = [*_praise(course, name, seen[0]), *_printed(seen[0])]
        return Outcome(name, "passed", exercise.points, exercise.points, title, blocks)
    if not faults:
        return Outcome(name, "error", 0, exercise.points, "It stopped before every case was run.")
    public = [each for each in faults if each[2] in PUBLIC]
    fault, worst, case = min(public or faults, key=lambda each: each[0].rank)
    if not public:
        title = (
            "It passes the public cases, but on a hidden one, with other shapes and values, "
            f"{_HIDDEN[fault.reason]}."
        )
        return Outcome(name, fault.reason, 0, exercise.points, title)
    twin = None if worst.error else _known_wrong_fix(course, name, fault.reason, worst, case)
    why = prose(inspect.getdoc(twin) or "") if twin else []
    blocks = [*why, *fault.blocks, *_printed(worst)]
    return Outcome(
        name, fault.reason, 0, exercise.points, fault.title, blocks, twin.__name__ if twin else ""
    )


def _known_wrong_fix(
    course: Course, name: str, reason: str, seen: Observation, case: CaseId
) -> Function | None:
    known = (function for function, label in course.labelled(name) if label == reason)
    return next((f for f in known if judge.alike(seen, observed(course, name, f, case))), None)


def _praise(course: Course, name: str, seen: Observation) -> list[Block]:
    blocks: list[Block] = []
    if seen.findings:
        blocks.append(
            Text(
                "Take care, though: backward read an overwritten tensor, and only these "
                "inputs made that harmless."
            )
        )
        blocks += [Line(caption, place) for caption, place in seen.findings[0].lines]
    elif seen.writes:
        blocks.append(
            Text(
                "Your fix still writes in place, and that is safe: backward needs nothing "
                "that it overwrites."
            )
        )
        blocks += [Line("safe", place) for place in seen.writes[:3]]
    elif seen.updates:
        blocks.append(
            Text("In your fix, each backward pass finds the weights that its forward pass used.")
        )
    else:
        blocks.append(
            Text(
                "Your fix overwrites nothing, so each saved tensor reaches backward as it "
                "was saved."
            )
        )
    if seen.budget is not None:
        blocks.append(
            Text(f"Its graph keeps {seen.saved_bytes:,} bytes of the {seen.budget:,} allowed.")
        )
    if seen.graph and seen.graph.steps:
        # What a loop got right is the order of events, and its graph is large and says little.
        blocks.append(timeline(seen.graph) if seen.updates else Graph(seen.graph))
    if not course.for_credit:
        ways = [
            course.reference(name),
            *(f for f, label in course.labelled(name) if label == "passed"),
        ]
        summaries = [(inspect.getdoc(each) or "").partition("\n\n")[0] for each in ways]
        blocks.append(
            Text(
                " ".join(f"({n}) {' '.join(way.split())}" for n, way in enumerate(summaries, 1)),
                "Ways to do it",
            )
        )
    return blocks


def _printed(seen: Observation) -> list[Block]:
    return [Text("It printed:"), Code(seen.printed.rstrip())] if seen.printed.strip() else []
