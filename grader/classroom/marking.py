"""Mark one attempt: prepare it here, observe it in a worker, and judge it here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from grader.checking import cases, examine, reference, verdict
from grader.checking.cases import CaseId
from grader.checking.course import Course
from grader.checking.exercise import Reason
from grader.checking.files import Cell
from grader.checking.observation import Observation
from grader.checking.verdict import Outcome
from grader.classroom import repair, runner
from grader.classroom.layout import Assignment
from grader.classroom.record import Mark, Result
from grader.classroom.repair import Prepared
from grader.classroom.runner import OurFailure, Runner, Seen
from grader.classroom.store import Shown
from grader.classroom.worker import Job
from grader.drills import course as drill_courses
from grader.drills import variants
from grader.drills.generator import Drill
from grader.errors import UnusableInput

_NOT_ASKED = "This notebook was made before the lesson had this question, so it does not count."


class Marked(NamedTuple):
    result: Result
    shown: Shown
    outcomes: Sequence[Outcome]


@dataclass(frozen=True)
class Paper:
    """One attempt, ready to be run."""

    assignment: Assignment
    prepared: Prepared
    drills: dict[str, Drill]
    job: Job

    def exercise(self, name: str) -> tuple[Course, Sequence[CaseId]]:
        if name in self.drills:
            return drill_courses.of(self.drills[name]), _drill_cases(self.assignment)
        return self.assignment.course, self.assignment.cases(name)


def _drill_cases(assignment: Assignment) -> Sequence[CaseId]:
    return (*cases.plain(), *cases.plain(assignment.secret.seed))


def paper(assignment: Assignment, submitted: Sequence[Cell], fallback_login: str) -> Paper:
    course, release = assignment.course, assignment.release
    prepared = repair.prepare(submitted, release, course, assignment.lesson)
    own = variants.of_student(course.settings, prepared.login or fallback_login)
    tasks = {
        each.name: replace(
            runner.task(drill_courses.of(each), each.name, _drill_cases(assignment)),
            drill=(each.number, each.level, each.salt),
        )
        for each in own
    }
    starters = repair.starters(release) | {each.name: each.code for each in own}
    job = Job(prepared.code, tuple(assignment.exercises), starters, tasks)
    return Paper(assignment, prepared, {each.name: each for each in own}, job)


def marked(paper: Paper, seen: Seen, workers: Runner | None) -> Marked:
    """With `workers`, a hidden case that fails is run again, so that feedback can show it."""
    prepared, reading = paper.prepared, seen.reading
    try:
        outcomes = [_judge(paper, name, seen, workers) for name in paper.job.exercises]
        cards = {each.exercise: each.card() for each in outcomes}
        text, html = {n: str(c) for n, c in cards.items()}, {n: c.html() for n, c in cards.items()}
    except (OurFailure, UnusableInput):
        raise
    except Exception as error:
        raise OurFailure(f"its results could not be judged ({error!r:.100})") from error
    answers = {**prepared.written, **reading.answers}
    result = Result(
        paper.assignment.rules,
        tuple(_mark(paper, each, answers.get(each.exercise, "")) for each in outcomes),
        {name: repair.fingerprint(answer) for name, answer in answers.items()},
        (*prepared.repairs, *reading.repairs),
        (*reading.untouched, *(n for n in paper.drills if _never_fetched(n, prepared, answers))),
        prepared.login,
    )
    return Marked(result, Shown(answers, text, html), outcomes)


def _never_fetched(name: str, prepared: Prepared, answers: Mapping[str, str]) -> bool:
    return "grader.my_drill(" in prepared.written.get(name, "") and "def " not in answers[name]


def _judge(paper: Paper, name: str, seen: Seen, workers: Runner | None) -> Outcome:
    if name in paper.prepared.not_asked:
        return Outcome(name, Reason.PASSED, 0, 0, _NOT_ASKED)
    (course, chosen), own = paper.exercise(name), list(seen.observations[name])
    worst = examine.worst(own, chosen, reference.expected(course, name, chosen))
    if workers and worst and not chosen[worst.position].is_public:
        job = replace(paper.job, exercises=(name,), trace=worst.position)
        traced: Observation = workers.observe(job).observations[name][0]
        # Only the evidence is taken, which explains a verdict and never decides one.
        own[worst.position] = replace(own[worst.position], evidence=traced.evidence)
    return verdict.decide(course, name, own, chosen, show_hidden=workers is not None)


def _mark(paper: Paper, outcome: Outcome, answer: str) -> Mark:
    name, other = outcome.exercise, ""
    if (drill := paper.drills.get(name)) and not outcome.passed and f"def {name}(" in answer:
        other = "" if variants.is_answered_by(drill, answer) else answer[:5000]
    return Mark(
        *(name, outcome.score, outcome.max_score, str(outcome.reason), outcome.title),
        *(outcome.resembles, outcome.missed, other),
    )
