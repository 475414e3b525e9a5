"""Cards that help: hints, the solution, progress, and attempts measured side by side."""

import inspect
import math
from collections.abc import Sequence

from grader.checking import closeness, judge, source, verdict
from grader.checking.course import Course, Lesson
from grader.checking.exercise import Function, Quiz
from grader.checking.observation import Observation
from grader.checking.observe import observe
from grader.checking.progress import Entry, Progress
from grader.drawing import labels, plots, theme
from grader.drawing.cards import Block, Card, Code, Table, Text, prose
from grader.errors import UnusableInput

_AFTER = {
    "stale": "Your last check still met an autograd error. Start from the lines that it showed.",
    "error": "Your last check raised an ordinary error. Mend that first.",
    "value": "Your last check gave the wrong values. Read the docstring again.",
    "input-changed": (
        "Your last check wrote to the caller's tensors. Those are not yours to change."
    ),
    "no-gradient": "Your last check ran only because the graph was cut. Put the link back.",
    "gradient": "Your last check ran, with a wrong gradient. The error is hidden, not fixed.",
    "memory": "Your last check had the right gradient, and kept too much for backward.",
}


def hint(course: Course, progress: Progress, name: str) -> Card:
    exercise = course.exercise(name)
    hints = exercise.hints
    entry = progress.hinted(name, len(hints))
    blocks: list[Block] = []
    if entry.last_reason in _AFTER and not isinstance(exercise, Quiz):
        blocks.append(Text(_AFTER[entry.last_reason]))
    for number, text in enumerate(hints[: entry.hints], 1):
        first, *rest = prose(inspect.cleandoc("\n" + text))
        blocks += [Text(str(first), f"Hint {number}"), *rest]
    if entry.hints < len(hints):
        blocks.append(Text("Run this again for the next hint."))
    elif not course.for_credit:
        blocks.append(Text(f'That was the last. `grader.solution("{name}")` shows a solution.'))
    return Card("note", f"`{name}`: hint {entry.hints} of {len(hints)}", blocks)


def solution(course: Course, progress: Progress, name: str) -> Card:
    course.exercise(name)
    if course.for_credit:
        raise UnusableInput("This notebook is for credit, so it carries no solutions.")
    progress.saw_solution(name)
    return Card("note", f"`{name}`: a solution", [Code(source.solution(course, name))])


def report(course: Course, progress: Progress, lessons: Sequence[Lesson]) -> Card:
    entries = progress.entries()
    rows, got, due = [], 0, 0
    for lesson in lessons:
        marks = []
        for name in lesson.exercises:
            entry, points = entries.get(name, Entry()), course.exercise(name).points
            marks.append((name, min(entry.best, points), points, entry))
        best, most = sum(mark[1] for mark in marks), sum(mark[2] for mark in marks)
        got, due = got + best, due + most
        if len(lessons) == 1:
            rows += [
                [f"`{name}`", _marks(score, points), _help_taken(entry)]
                for name, score, points, entry in marks
            ]
        else:
            left = ", ".join(f"`{name}`" for name, score, points, _ in marks if score < points)
            rows.append([lesson.name, _marks(best, most), left])
    header = (
        ["exercise", "points", "help taken"]
        if len(lessons) == 1
        else ["lesson", "points", "still to do"]
    )
    title = f"{lessons[0].name if len(lessons) == 1 else course.title}: {got} of {due} points"
    return Card("good" if got == due else "note", title, [Table(header, rows)])


def _marks(score: int, points: int) -> str:
    return f"{score}/{points}{' ✓' if score == points else ''}"


def _help_taken(entry: Entry) -> str:
    hints = labels.count(entry.hints, "hint") if entry.hints else ""
    return ", ".join(filter(None, [hints, "the solution" * entry.saw_solution]))


def compare(course: Course, name: str, attempts: Sequence[Function], device: str) -> Card:
    exercise = course.exercise(name)
    if isinstance(exercise, Quiz) or not attempts:
        raise UnusableInput(
            "Give compare() the name of a coding exercise, then one or more functions."
        )
    cases = verdict.public_cases(course)
    expected = [verdict.expected(course, name, case) for case in cases]
    rows, errors, sizes = [], {}, {}
    for attempt in attempts:
        seen = list(observe(attempt, exercise, cases, "cpu" if device == "meta" else device))
        faults = [
            (fault, *pair)
            for pair in zip(seen, expected, strict=False)
            if (fault := judge.judge(*pair))
        ]
        label = getattr(attempt, "__name__", repr(attempt))
        if expected[0].budget is not None and not seen[0].error:
            sizes[label] = seen[0].saved_bytes
        if not faults:
            rows.append([f"`{label}`", "✓ The values and gradients are right."])
            errors[label] = 0.0
            continue
        fault, yours, true = min(faults, key=lambda each: each[0].rank)
        rows.append([f"`{label}`", ("It raises. " if yours.error else "") + fault.title])
        if fault.reason in ("gradient", "no-gradient") and math.isfinite(
            worst := _gradient_error(yours, true)
        ):
            errors[label] = worst
    blocks: list[Block] = [Table(["attempt", "what happens"], rows)]
    if any(errors.values()):
        blocks.append(
            plots.bars(
                errors,
                "largest gradient error, relative to the largest true entry",
                "{:,.0%}",
                theme.RED,
            )
        )
    if sizes and (budget := expected[0].budget):
        blocks.append(plots.bars(sizes | {"the budget": budget}, "bytes kept for backward", "{:,}"))
    return Card("note", f"Attempts at `{name}`, against the true gradient", blocks)


def _gradient_error(seen: Observation, expected: Observation) -> float:
    """In a training loop, at the first step that differs."""
    pairs = [(seen.gradients, expected.gradients)]
    if expected.updates:
        names = {update.optimizer for update in seen.updates}
        steps = {name: iter([u for u in seen.updates if u.optimizer == name]) for name in names}
        pairs = [
            (next(steps[true.optimizer]).gradients, true.gradients) for true in expected.updates
        ]
    for yours, true in pairs:
        # Where the true gradient is nothing at all, there is no size to measure an error against.
        sized = [name for name, each in true.items() if not closeness.is_zero(each)]
        worst = max((closeness.error(yours.get(name), true[name]) for name in sized), default=0.0)
        if worst > closeness.TOLERANCE:
            return worst
    return math.inf
