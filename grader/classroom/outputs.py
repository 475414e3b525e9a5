"""Make every output from the records: pages, notebooks, the gradebook and the files in reports/."""

import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from grader import atomic
from grader.building import cells
from grader.classroom import class_report, feedback, repair, spreadsheets, upload
from grader.classroom.class_report import Standing
from grader.classroom.gradebook import Entry
from grader.classroom.intake import Student
from grader.classroom.layout import digest
from grader.classroom.record import Published, Record
from grader.classroom.rosters import MOODLE
from grader.classroom.scores import PENALTY, Scores, as_published, penalty_in_gradebook
from grader.classroom.store import Shown
from grader.classroom.term import Term

GRADES, CLASS_REPORT = "grades.csv", "class-report.html"
FEEDBACK, NEW_FEEDBACK = "feedback.zip", "feedback-changed.zip"


class Change(NamedTuple):
    scores: Scores
    before: float | None
    why: str


@dataclass
class Written:
    scores: list[Scores] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    locked: list[Path] = field(default_factory=list)
    left_out: list[tuple[Student, str]] = field(default_factory=list)
    replaced: list[tuple[Student, str]] = field(default_factory=list)
    missing: int = 0
    is_for_moodle: bool = False


def write(term: Term, source: Path | None = None) -> Written:
    """Nothing under `source` is written to, as it holds the originals."""
    written, out = Written(), term.classroom.root / "reports"
    records = [each for name in term.classroom.assignments for each in term.store.of(name)]
    records.sort(key=lambda each: (each.assignment, each.student.id))
    written.scores = list(map(term.scores, records))
    pairs = list(zip(records, written.scores, strict=True))
    for record, scores in pairs:
        term.book(record.assignment).write(scores.student, _entry(record, scores))
    term.commit()
    renewed = set()
    for record, scores in pairs:
        if (published := _publish(term, record, scores, source)) != record.published:
            written.changes += _change(record.published, published, scores)
            renewed.add(scores.student.id)
            term.store.put(replace(record, published=published))

    def save(name: str, make: Callable[[Path], object]) -> None:
        try:
            with atomic.draft_of(out / name) as draft:
                make(draft)
            written.files.append(out / name)
        except PermissionError:  # Windows refuses to replace a file that a program has open.
            written.locked.append(out / name)

    def as_bytes(name: str, content: bytes) -> None:
        save(name, lambda draft: draft.write_bytes(content))

    as_bytes(GRADES, _grades(written.scores))
    left_out: dict[str, list[tuple[Student, str]]] = {}
    by_name = {}
    for sheet, roster in term.people.sheets:
        due = set(sheet.assignments)
        made = upload.make(
            roster,
            [
                s
                for r, s in pairs
                if r.assignment in due or (r.assignment, r.student.id) in term.batch
            ],
            {record.student.id: record.student for record in records},
        )
        left_out |= dict.fromkeys(due, made.left_out)
        by_name[sheet.file] = due & set(term.current), roster, made
    for name, (is_current, roster, made) in by_name.items():
        is_taken = name.lower() in (GRADES, CLASS_REPORT, FEEDBACK, NEW_FEEDBACK)
        as_bytes(f"upload-{name}" if is_taken else name, made.content)
        if is_current:
            written.left_out += made.left_out
            written.replaced += made.replaced
            written.is_for_moodle |= roster.lms == MOODLE and bool(made.changed)
    standings = []
    for name in dict.fromkeys([*term.current, *reversed(term.classroom.assignments)]):
        if own := [each for each in written.scores if each.assignment == name]:
            missing = term.people.missing(name, [each.student for each in term.store.of(name)])
            written.missing += len(missing) if name in term.current else 0
            known = missing if term.people.roster(name) else None
            standings.append(
                Standing(term.classroom.assignments[name], own, known, left_out.get(name, []))
            )
    as_bytes(CLASS_REPORT, class_report.page(standings))
    ready = [
        record
        for record, scores in pairs
        if not scores.needs_you
        and (
            record.assignment in term.current
            or (record.assignment, record.student.id) in term.batch
        )
    ]
    save(FEEDBACK, partial(_zip, term, ready))
    changed = [each for each in ready if each.student.id in renewed]
    if 0 < len(changed) < len(ready):
        save(NEW_FEEDBACK, partial(_zip, term, changed))
    elif renewed:
        (out / NEW_FEEDBACK).unlink(missing_ok=True)
    return written


def _entry(record: Record, scores: Scores) -> Entry:
    return Entry(
        {row.exercise: row.automatic for row in scores.rows},
        dict(record.by_hand),
        {row.exercise for row in scores.rows if row.needs},
        penalty_in_gradebook(record, scores),
    )


def _page(term: Term, record: Record) -> Path:
    notebook = term.classroom.notebook("feedback", record.assignment, record.student.id)
    return notebook.with_suffix(".html")


def _publish(term: Term, record: Record, scores: Scores, source: Path | None) -> Published:
    """Write one student's own files, unless they already say this."""
    classroom, attempt, old = term.classroom, record.standing, record.published or Published()
    assignment, new = classroom.assignments[record.assignment], as_published(record, scores)
    page = _page(term, record)
    autograded, copy = (
        classroom.notebook(stage, assignment.name, record.student.id)
        for stage in ("autograded", "submitted")
    )
    if new.digest == old.digest and autograded.exists() and page.exists() != bool(scores.needs_you):
        return new
    shown = term.store.shown(record, attempt) if attempt and attempt.result else Shown()
    atomic.write(autograded, cells.dump(feedback.autograded(assignment, scores, shown), None))
    if scores.needs_you:
        page.unlink(missing_ok=True)
    else:
        atomic.write(page, feedback.page(assignment, scores, shown))
    # The repaired notebook goes where nbgrader looks, over nothing but an earlier copy of ours.
    if shown.answers and not (source and copy.is_relative_to(source)):
        content = cells.dump(repair.notebook(assignment.release, shown.answers), None)
        theirs = (digest(each.read_bytes()) for each in copy.parent.glob("*.ipynb"))
        if set(theirs) <= {old.copy, digest(content)}:
            atomic.write(copy, content)
            return replace(new, copy=digest(content))
    return new


def _change(old: Published | None, new: Published, scores: Scores) -> list[Change]:
    if old is None or (old.total, old.out_of) == (new.total, new.out_of):
        return []
    reasons = {
        "another attempt stands": old.attempt != new.attempt,
        "it has now been run": old.attempt == new.attempt and new.rules and not old.rules,
        "an exercise was changed": old.attempt == new.attempt and old.rules not in ("", new.rules),
        "you changed it by hand": old.by_hand != new.by_hand,
        "the points were changed": old.out_of != new.out_of,
        "the late penalty changed": old.penalty != new.penalty,
    }
    why = ", and ".join(text for text, applies in reasons.items() if applies)
    return [Change(scores, old.total, why or "the roster, the dates or the points were changed")]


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
            archive.writestr(f"{prefix}feedback{suffix}.html", _page(term, record).read_bytes())


def _prefix(student: Student) -> str:
    """For a record from format 1, which did not keep the name of the student's file."""
    if student.lms == MOODLE:
        return f"{student.name.replace('_', ' ')}_{student.id}_assignsubmission_file/"
    return f"{student.id}/"
