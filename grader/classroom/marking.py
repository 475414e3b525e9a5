"""Mark one notebook: observe in a worker, judge here."""

from collections.abc import Sequence
from dataclasses import dataclass

from grader.checking import grade_file, verdict
from grader.checking.answers import Program
from grader.checking.course import Course, Lesson
from grader.checking.files import Cell
from grader.checking.observation import Observation
from grader.checking.verdict import Outcome
from grader.classroom.runner import Runner
from grader.errors import UnusableInput

Observed = dict[str, list[Observation]]


@dataclass(frozen=True)
class Mark:
    exercise: str
    score: int
    max_score: int
    reason: str
    title: str
    resembles: str
    """The known wrong fix that it behaves like."""
    text: str
    html: str


def observe(runner: Runner, code: Sequence[Cell], program: Program, lesson: Lesson) -> Observed:
    """Safe to call from several threads."""
    return runner.observe(code, [name for name in lesson.exercises if program.definitions(name)])


def judge(
    course: Course, seed: str, program: Program, lesson: Lesson, observed: Observed
) -> list[Outcome]:
    outcomes = []
    for name in lesson.exercises:
        seen = observed.get(name) or [grade_file.missing(course, name, program)]
        outcomes.append(verdict.decide(course, name, seen, verdict.graded_cases(seed)))
    return outcomes


def marks(
    course: Course, seed: str, program: Program, lesson: Lesson, observed: Observed
) -> tuple[Mark, ...]:
    """Raises UnusableInput if what came back cannot be judged or drawn."""
    for name in lesson.exercises:  # A broken course is the instructor's error, not this student's.
        for case in verdict.graded_cases(seed):
            verdict.expected(course, name, case)
    try:
        return tuple(
            Mark(
                o.exercise,
                o.score,
                o.max_score,
                o.reason,
                o.title,
                o.resembles,
                str(o.card()),
                o.card().html(),
            )
            for o in judge(course, seed, program, lesson, observed)
        )
    except Exception as error:
        raise Unjudgeable(
            f"its results could not be judged ({type(error).__name__}). Read the notebook."
        ) from error


class Unjudgeable(UnusableInput):
    pass
