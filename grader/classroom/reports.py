"""The files in reports/: the grades, the uploads, the class report and the zips of feedback."""

import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from grader import atomic
from grader.classroom import class_report, spreadsheets, upload
from grader.classroom.class_report import Standing
from grader.classroom.intake import Student
from grader.classroom.record import Record
from grader.classroom.rosters import MOODLE
from grader.classroom.scores import PENALTY, Scores
from grader.classroom.term import Term

GRADES, CLASS_REPORT = "grades.csv", "class-report.html"
FEEDBACK, NEW_FEEDBACK = "feedback.zip", "feedback-changed.zip"
Scored = Sequence[tuple[Record, Scores]]
Reasons = list[tuple[Student, str]]


class Reports:
    """What was written, and what the instructor must know about the current assignments."""

    def __init__(self, term: Term, scored: Scored) -> None:
        self._term, self._scored, self._folder = term, scored, term.classroom.root / "reports"
        self.files: list[Path] = []
        self.locked: list[Path] = []
        self.left_out: Reasons = []
        self.replaced: Reasons = []
        self.missing = 0
        self.is_for_moodle = False

    def write(self, renewed: Collection[str]) -> None:
        """`renewed` has the ids of the students whose own page has changed."""
        self._save_bytes(GRADES, _grades(scores for _, scores in self._scored))
        self._class_report(left_out=self._uploads())
        self._feedback(renewed)

    def _save(self, name: str, make: Callable[[Path], object]) -> None:
        try:
            with atomic.draft_of(self._folder / name) as draft:
                make(draft)
            self.files.append(self._folder / name)
        except PermissionError:  # Windows refuses to replace a file that a program has open.
            self.locked.append(self._folder / name)

    def _save_bytes(self, name: str, content: bytes) -> None:
        self._save(name, lambda draft: draft.write_bytes(content))

    def _in_batch_or(self, assignments: Collection[str]) -> Scored:
        return [
            (record, scores)
            for record, scores in self._scored
            if record.assignment in assignments
            or (record.assignment, record.student.id) in self._term.batch
        ]

    def _uploads(self) -> dict[str, Reasons]:
        """Return those who are left out, by assignment. The last roster of each name is written."""
        students = {record.student.id: record.student for record, _ in self._scored}
        left_out: dict[str, Reasons] = {}
        by_name = {}
        for sheet, roster in self._term.people.sheets:
            due = [scores for _, scores in self._in_batch_or(sheet.assignments)]
            made = upload.make(roster, due, students)
            left_out |= dict.fromkeys(sheet.assignments, made.left_out)
            by_name[sheet.file] = sheet, roster, made
        for name, (sheet, roster, made) in by_name.items():
            is_taken = name.lower() in (GRADES, CLASS_REPORT, FEEDBACK, NEW_FEEDBACK)
            self._save_bytes(f"upload-{name}" if is_taken else name, made.content)
            if set(sheet.assignments) & set(self._term.current):
                self.left_out += made.left_out
                self.replaced += made.replaced
                self.is_for_moodle |= roster.lms == MOODLE and bool(made.changed)
        return left_out

    def _class_report(self, left_out: dict[str, Reasons]) -> None:
        term, standings = self._term, []
        for name in dict.fromkeys([*term.current, *reversed(term.classroom.assignments)]):
            if own := [scores for record, scores in self._scored if record.assignment == name]:
                missing = term.people.missing(name, [each.student for each in term.store.of(name)])
                self.missing += len(missing) if name in term.current else 0
                known = missing if term.people.roster(name) else None
                standings.append(
                    Standing(term.classroom.assignments[name], own, known, left_out.get(name, []))
                )
        self._save_bytes(CLASS_REPORT, class_report.page(standings))

    def _feedback(self, renewed: Collection[str]) -> None:
        term = self._term
        ready = [
            record for record, scores in self._in_batch_or(term.current) if not scores.needs_you
        ]
        self._save(FEEDBACK, partial(_zip, term, ready))
        changed = [each for each in ready if each.student.id in renewed]
        if 0 < len(changed) < len(ready):
            self._save(NEW_FEEDBACK, partial(_zip, term, changed))
        elif renewed:
            (self._folder / NEW_FEEDBACK).unlink(missing_ok=True)


def page_of(term: Term, record: Record) -> Path:
    notebook = term.classroom.notebook("feedback", record.assignment, record.student.id)
    return notebook.with_suffix(".html")


def _grades(all_scores: Iterable[Scores]) -> bytes:
    text = spreadsheets.as_text
    table = [["student", "assignment", "exercise", "score", "max_score", "note"]]
    for each in all_scores:
        start = [text(each.student.id), each.assignment]
        for row in each.rows:
            score = "" if row.score is None else f"{row.score:g}"
            table.append([*start, row.exercise, score, f"{row.max_score:g}", text(row.note)])
        if each.needs_you and not any(row.needs for row in each.rows):
            table.append([*start, PENALTY, "", "0", f"needs you: {each.needs_you}"])
        elif each.penalty:
            table.append([*start, PENALTY, f"{-each.penalty:g}", "0", each.late])
    return spreadsheets.dump(table)


def _zip(term: Term, records: Sequence[Record], target: Path) -> None:
    per_student = Counter(each.student.id for each in records)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for record in records:
            student = record.student
            prefix = (record.standing and record.standing.prefix) or _prefix(student)
            suffix = f"-{record.assignment}" if per_student[student.id] > 1 else ""
            archive.writestr(f"{prefix}feedback{suffix}.html", page_of(term, record).read_bytes())


def _prefix(student: Student) -> str:
    """For a record from format 1, which did not keep the name of the student's file."""
    if student.lms == MOODLE:
        return f"{student.name.replace('_', ' ')}_{student.id}_assignsubmission_file/"
    return f"{student.id}/"
