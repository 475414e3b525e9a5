"""nbgrader's gradebook. The formgrader's marks are read from it, and ours are written to it."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbgrader import api

from grader.classroom.intake import Student
from grader.classroom.record import ByHand
from grader.locations import path_with_scripts


@dataclass
class Entry:
    """One student's submission, by exercise."""

    automatic: dict[str, float | None] = field(default_factory=dict)
    by_hand: dict[str, ByHand] = field(default_factory=dict)
    waiting: set[str] = field(default_factory=set)
    penalty: float = 0


def open_book(root: Path) -> api.Gradebook:
    # nbgrader runs `alembic` to make a gradebook, and our environment may not be activated.
    os.environ["PATH"] = path_with_scripts()
    return api.Gradebook(f"sqlite:///{root / 'gradebook.db'}")


def has_assignment(root: Path, name: str) -> bool:
    with open_book(root) as book:
        return any(each.name == name and each.notebooks for each in book.assignments)


class Book:
    """One assignment in the gradebook.

    It reads columns, not whole records: nbgrader computes a record's totals with subqueries that
    scan every grade, so loading one for each student takes time quadratic in the class.
    """

    def __init__(self, book: api.Gradebook, assignment: str) -> None:
        self._db = db = book.db
        self._assignment = db.query(api.Assignment.id).filter_by(name=assignment).scalar()
        own = db.query(api.Notebook.id).filter_by(assignment_id=self._assignment, name=assignment)
        self._notebook = own.scalar()

        def cells(kind: Any, *more: Any) -> list[Any]:
            return db.query(kind.id, kind.name, *more).filter_by(notebook_id=self._notebook).all()

        tasks = cells(api.TaskCell, api.TaskCell.max_score)
        graded = [*cells(api.GradeCell, api.GradeCell.max_score), *tasks]
        self._graded = {row[0]: row[1].removesuffix("-check") for row in graded}
        self._commented = {row[0]: row[1] for row in (*cells(api.SolutionCell), *tasks)}
        self.points: dict[str, float] = {self._graded[row[0]]: row[2] for row in graded}
        """By exercise; questions that the instructor added to the source are here too."""
        self._notebooks: dict[str, str] = {}
        self.entries = self._read()
        names = db.query(api.Student.id, api.Student.first_name, api.Student.last_name)
        self._names = {row[0]: (row[1], row[2]) for row in names}

    def _read(self) -> dict[str, Entry]:
        db, submitted = self._db, api.SubmittedNotebook
        rows = db.query(
            api.SubmittedAssignment.student_id, submitted.id, submitted.late_submission_penalty
        )
        rows = rows.join(submitted).filter(submitted.notebook_id == self._notebook).all()
        self._notebooks = {student: notebook for student, notebook, _ in rows}
        entries = {notebook: Entry(penalty=penalty or 0) for _, notebook, penalty in rows}
        comment, grade = api.Comment, api.Grade
        said: dict[str, dict[str, str]] = defaultdict(dict)
        for notebook, cell, text in db.query(
            comment.notebook_id, comment.cell_id, comment.manual_comment
        ):
            if text and notebook in entries:
                said[notebook][self._commented[cell]] = text
        scores = (
            grade.auto_score,
            grade.manual_score,
            grade.extra_credit,
            grade.needs_manual_grade,
        )
        for notebook, cell, auto, manual, extra, waits in db.query(
            grade.notebook_id, grade.cell_id, *scores
        ):
            if entry := entries.get(notebook):
                name = self._graded[cell]
                entry.automatic[name] = auto
                entry.waiting |= {name} if waits else set()
                if (hand := ByHand(manual, extra or 0.0, said[notebook].get(name, ""))) != ByHand():
                    entry.by_hand[name] = hand
        return {student: entries[notebook] for student, notebook in self._notebooks.items()}

    def write(self, student: Student, entry: Entry) -> None:
        """Marks by hand are written only where they differ from those read, so none is undone."""
        self._name(student)
        if (old := self.entries.get(student.id)) == entry:
            return
        self.entries[student.id] = entry
        if old is None:
            self._add(student.id, entry)
            return
        notebook = self._notebooks[student.id]
        for cell, name in self._graded.items():
            hand = entry.by_hand.get(name, ByHand())
            values = _grade(entry, name, with_hand=hand != old.by_hand.get(name, ByHand()))
            self._update(api.Grade, values, cell_id=cell, notebook_id=notebook)
        for cell, name in self._commented.items():
            if (text := _comment(entry.by_hand, name)) != _comment(old.by_hand, name):
                self._update(
                    api.Comment, {"manual_comment": text}, cell_id=cell, notebook_id=notebook
                )
        self._update(api.SubmittedNotebook, {"late_submission_penalty": entry.penalty}, id=notebook)

    def remove(self, student: str) -> None:
        if notebook := self._notebooks.pop(student, None):
            del self.entries[student]
            for kind in (api.Grade, api.Comment):
                self._db.query(kind).filter_by(notebook_id=notebook).delete(False)
            self._db.query(api.SubmittedNotebook).filter_by(id=notebook).delete(False)
            own = {"assignment_id": self._assignment, "student_id": student}
            self._db.query(api.SubmittedAssignment).filter_by(**own).delete(False)

    def _update(self, kind: Any, values: Mapping[str, object], **where: str) -> None:
        self._db.query(kind).filter_by(**where).update(values, synchronize_session=False)

    def _insert(self, kind: Any, *rows: Mapping[str, object]) -> None:
        if rows:
            self._db.execute(kind.__table__.insert(), list(rows))

    def _name(self, student: Student) -> None:
        """The formgrader shows "last, first"."""
        last, comma, first = student.name.partition(", ")
        if not comma:
            first, _, last = student.name.rpartition(" ")
        old, new = self._names.get(student.id), (first or " ", last or student.id)
        values = {"first_name": new[0], "last_name": new[1]}
        if old is None:
            if not self._db.query(api.Student.id).filter_by(id=student.id).first():
                self._insert(api.Student, {"id": student.id, **values})
        elif old != new and (first or not old[0]):
            self._update(api.Student, values, id=student.id)
        self._names[student.id] = new

    def _add(self, student: str, entry: Entry) -> None:
        own = {"assignment_id": self._assignment, "student_id": student}
        submission = self._db.query(api.SubmittedAssignment.id).filter_by(**own).scalar()
        if not submission:
            self._insert(api.SubmittedAssignment, {"id": (submission := api.new_uuid()), **own})
        self._notebooks[student] = notebook = api.new_uuid()
        self._insert(
            api.SubmittedNotebook,
            {"id": notebook, "assignment_id": submission, "notebook_id": self._notebook}
            | {"late_submission_penalty": entry.penalty},
        )
        grades = (
            {"cell_id": cell, **_grade(entry, name, True)} for cell, name in self._graded.items()
        )
        self._insert(api.Grade, *({"notebook_id": notebook, **each} for each in grades))
        self._insert(
            api.Comment,
            *(
                {
                    "notebook_id": notebook,
                    "cell_id": cell,
                    "manual_comment": _comment(entry.by_hand, name),
                }
                for cell, name in self._commented.items()
            ),
        )


def _grade(entry: Entry, name: str, with_hand: bool) -> dict[str, object]:
    hand = entry.by_hand.get(name, ByHand())
    values = {"auto_score": entry.automatic.get(name), "needs_manual_grade": name in entry.waiting}
    return {
        **values,
        **({"manual_score": hand.score, "extra_credit": hand.extra or None} if with_hand else {}),
    }


def _comment(by_hand: Mapping[str, ByHand], name: str) -> str | None:
    return by_hand.get(name, ByHand()).comment or None
