"""`grader mark` and `grader regrade`: the instructor's changes to marks that have been given."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from grader.checking import course as courses
from grader.checking import reference
from grader.checking.course import Course
from grader.classroom import assembling, batches, deadlines
from grader.classroom import term as terms
from grader.classroom.batches import Progress, Summary
from grader.classroom.gradebook import Entry
from grader.classroom.grading import Grading
from grader.classroom.layout import Assignment
from grader.classroom.marking import Marked
from grader.classroom.outputs import Change
from grader.classroom.record import ByHand, Record
from grader.classroom.scores import penalty_in_gradebook
from grader.classroom.term import Term
from grader.drills.variants import login_of
from grader.errors import UnusableInput

AUTOMATIC = "auto"


@dataclass(frozen=True)
class Edit:
    exercise: str | None = None
    score: str | None = None
    comment: str | None = None
    attempt: int | None = None
    handed_in: float | None = None
    penalty: str | None = None


def mark(
    folder: Path, assignment: str, student: str, edit: Edit
) -> tuple[list[str], Summary | None]:
    """Return the student's attempts and marks as lines, and what the edit has changed."""
    with terms.opened(folder) as term:
        name = term.classroom.assignment(assignment).name
        record, summary = _find(term, name, student), None
        if edit != Edit():
            record = _edited(term, record, edit)
            book, term.people.current = term.book(name), [name]
            entry = book.entries.get(record.student.id, Entry())
            penalty = penalty_in_gradebook(record, term.scores(record))
            book.write(
                record.student, replace(entry, by_hand=dict(record.by_hand), penalty=penalty)
            )
            term.commit()
            term.store.put(record)
            summary = batches.finish(term)
        return list(_lines(term, term.store.records[name, record.student.id])), summary


def _find(term: Term, name: str, student: str) -> Record:
    records = term.store.of(name)
    found = [each for each in records if each.student.id == student] or [
        each
        for each in records
        if login_of(student) in term.people.logins(name, each.student)
        or student.casefold() == term.people.named(name, each.student).name.casefold()
    ]
    if len(found) != 1:
        known = {login for each in records for login in term.people.logins(name, each.student)}
        advice = courses.suggest([student], sorted(known)) if known else "Run `grader grade` first."
        raise UnusableInput(
            f"{name} has {len(found) or 'no'} submissions from {student!r}. {advice}"
        )
    return found[0]


def _points(text: str, most: float) -> float | None:
    if text == AUTOMATIC:
        return None
    try:
        if 0 <= (value := float(text.replace(",", "."))) <= most:
            return value
    except ValueError:
        pass
    raise UnusableInput(f"{text!r} is not a mark. Give a number from 0 to {most:g}, or `auto`.")


def _edited(term: Term, record: Record, edit: Edit) -> Record:
    points = term.book(record.assignment).points
    if edit.attempt is not None:
        if not 1 <= edit.attempt <= len(record.attempts):
            raise UnusableInput(f"Choose an attempt from 1 to {len(record.attempts)}.")
        chosen = record.attempts[edit.attempt - 1]
        record = replace(record, set_aside=tuple(a.id for a in record.attempts if a is not chosen))
    if edit.penalty is not None:
        record = replace(record, penalty=_points(edit.penalty, sum(points.values())))
    if not (attempt := record.standing):
        raise UnusableInput("Which attempt is the newest cannot be told. Choose with --attempt.")
    if edit.handed_in is not None:
        record = record.with_attempt(replace(attempt, handed_in=edit.handed_in))
    if (name := edit.exercise) is None and edit.comment is None:
        return record
    if name not in points:
        raise UnusableInput(f"Name an exercise to mark. {courses.suggest([name or ''], points)}")
    hand = record.by_hand.get(name, ByHand())
    if edit.score is not None:
        answer = attempt.result.answers.get(name, "") if attempt.result else ""
        score = _points(edit.score, points[name])
        extra = hand.extra if score is not None else 0.0
        hand = ByHand(score, extra, hand.comment, attempt.id, answer, points[name])
    hand = hand if edit.comment is None else replace(hand, comment=edit.comment)
    by_hand = {n: each for n, each in {**record.by_hand, name: hand}.items() if each != ByHand()}
    return replace(record, by_hand=by_hand)


def _lines(term: Term, record: Record) -> Iterator[str]:
    scores = term.scores(record)
    total = "needs you" if scores.needs_you else f"{scores.total:g} of {scores.out_of:g}"
    yield f"{scores.student}: {total}"
    for number, attempt in enumerate(record.attempts, 1):
        stands = " (stands)" if attempt is record.standing else ""
        dated = f", dated {deadlines.shown(attempt.first_seen[0])}" if attempt.files else ""
        if time := record.time_of(attempt):
            dated = f", handed in {deadlines.shown(time)}"
        yield f"  attempt {number}{stands}: {attempt.name or 'graded before the upgrade'}{dated}"
    for row in scores.rows:
        score = "?" if row.score is None else f"{row.score:g}"
        yield f"  {row.exercise}: {score}/{row.max_score:g}  {row.note}".rstrip()
    if scores.late or scores.penalty:
        yield f"  late penalty: {scores.penalty:g}  {scores.late}".rstrip()


def preview(folder: Path, name: str, corrected: Course | None, progress: Progress) -> list[Change]:
    """The changes that a regrade would make. None of them is kept."""
    with (
        terms.opened(folder) as term,
        _with_corrections(term.classroom.assignment(name), corrected) as trial,
    ):
        todo, changes = batches.due(term, trial), []
        grading = Grading([], None, term.processes)
        with progress(len(todo)) as advance, closing(grading.run(trial, todo)) as results:
            for (record, attempt, _), outcome in results:
                if not isinstance(outcome, Marked):
                    raise UnusableInput(f"{record.student.id} was not run: {outcome}.")
                after = record.with_attempt(replace(attempt, result=outcome.result))
                changes += _difference(term, record, after)
                advance()
        return sorted(changes, key=lambda each: each.scores.student.id)


def regrade(folder: Path, name: str, corrected: Course | None, progress: Progress) -> Summary:
    with terms.opened(folder) as term:
        assignment = term.classroom.assignment(name)
        with _with_corrections(assignment, corrected) as trial:
            _put_exercises(assignment, trial.course)
    with terms.opened(folder) as term:  # This reads the corrected exercises.
        term.people.current = [assignment.name]
        return batches.finish(term, progress=progress)


@contextmanager
def _with_corrections(assignment: Assignment, corrected: Course | None) -> Iterator[Assignment]:
    with tempfile.TemporaryDirectory() as folder:
        for part in ("exercises", "solutions"):
            if (assignment.course.root / part).is_dir():
                shutil.copytree(assignment.course.root / part, Path(folder, part))
        if corrected:
            _put_exercises(replace(assignment, course=Course(Path(folder))), corrected)
        trial = replace(assignment, course=Course(Path(folder)))
        for name in trial.lesson.exercises:  # This raises if a reference is broken.
            reference.expected(trial.course, name, trial.cases(name))
        yield trial


def _put_exercises(assignment: Assignment, corrected: Course) -> None:
    root = assignment.course.root
    if len(assignment.course.lessons) > 1:  # No other lesson's helpers may change.
        (root / "exercises" / assignment.name / courses.OWN_HELPERS).mkdir(exist_ok=True)
    assembling.copy_exercises(root, assignment.name, corrected, assignment.lesson.exercises)


def _difference(term: Term, before: Record, after: Record) -> list[Change]:
    old, new = term.scores(before), term.scores(after)
    moved = [
        f"{one.exercise} {one.score or 0:g} → {other.score or 0:g}"
        for one, other in zip(old.rows, new.rows, strict=True)
        if one.score != other.score
    ]
    return [Change(new, None if old.needs_you else old.total, ", ".join(moved))] if moved else []
