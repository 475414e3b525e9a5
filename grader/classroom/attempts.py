"""Decide, from what is in them, which of a student's files is their attempt at which assignment."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grader.building import bundle
from grader.checking import files
from grader.checking.files import Cell
from grader.classroom.intake import Student, Upload
from grader.classroom.layout import Assignment, digest
from grader.classroom.record import Attempt
from grader.errors import UnusableInput

Known = Mapping[str, Mapping[str, str]]
"""For a file that has been seen before, by its digest: its attempt's id in each assignment."""


class Arrival(NamedTuple):
    student: Student
    assignment: str
    attempt: Attempt
    upload: Upload | None
    """None when it cannot be graded."""


@dataclass(frozen=True)
class _File:
    upload: Upload
    assignments: tuple[str, ...]
    file: str
    code: str = ""
    problem: str = ""

    @property
    def is_notebook(self) -> bool:
        name = self.upload.name.lower()
        return name.endswith(".ipynb") if self.problem else not name.endswith(".py")


def arrivals(
    assignments: Mapping[str, Assignment], uploads: Sequence[Upload], known: Known
) -> list[Arrival]:
    by_student: dict[str, list[_File]] = defaultdict(list)
    for upload in uploads:
        by_student[upload.student.id].append(_look_at(assignments, upload, known))
    counts = Counter(
        name for own in by_student.values() for name in {n for f in own for n in f.assignments}
    )
    due = usual(counts) or list(assignments)
    return [each for own in by_student.values() for each in _sort(own, due)]


def usual(counts: Counter[str]) -> list[str]:
    """The assignments that this batch is about, as opposed to one handed in by mistake."""
    return sorted(name for name, count in counts.items() if 2 * count > max(counts.values()))


def cells_of(upload: Upload, assignment: str) -> list[Cell]:
    """Without the library, and named as every student's are."""
    name = assignment + (".py" if upload.name.endswith(".py") else ".ipynb")
    return [
        Cell(each.name, "", each.grade_id, False) if bundle.is_library(each.source) else each
        for each in files.parse(upload.read(), name)
    ]


def _look_at(assignments: Mapping[str, Assignment], upload: Upload, known: Known) -> _File:
    file = digest(upload.name.encode())
    try:
        file = hashlib.sha256(content := upload.read()).hexdigest()
        if seen := known.get(file):
            return _File(upload, tuple(sorted(seen)), file, next(iter(seen.values())))
        cells = files.parse(content, upload.name)
    except UnusableInput as error:
        named = tuple(name for name in assignments if name in upload.name)
        return _File(upload, named, file, problem=str(error))
    if not (found := _answered(assignments.values(), cells)):
        problem = f"{upload.name} is none of this course's lessons. Ask for the right notebook."
        return _File(upload, (), file, problem=problem)
    code = repr([(c.name.removeprefix(upload.name), c.grade_id, c.source) for c in cells])
    return _File(upload, tuple(found), file, hashlib.sha256(code.encode()).hexdigest())


def _answered(assignments: Collection[Assignment], cells: Sequence[Cell]) -> list[str]:
    """By the best clue that there is. Two assignments may share an exercise."""
    code = "\n".join(each.source for each in cells if each.is_code)
    lines = {line.strip() for c in cells if not c.is_code for line in c.source.split("\n")}
    set_up, defined = (
        re.findall(r'grader\.setup\("([\w-]+)"', code),
        re.findall(r"def (\w+)\(", code),
    )
    clues: list[Callable[[Assignment], Iterable[str]]] = [
        lambda each: {each.name} & set(set_up),
        lambda each: {f"# {each.lesson.title}"} & lines,
        lambda each: set(each.exercises) & {cell.grade_id for cell in cells},
        lambda each: set(each.exercises) & set(defined),
    ]
    for clue in clues:
        matches = [(each, found) for each in assignments if (found := set(clue(each)))]
        best = [
            one.name
            for one, own in matches
            if not any(
                own < theirs or (own == theirs and len(one.exercises) > len(other.exercises))
                for other, theirs in matches
            )
        ]
        if best:
            return best
    return []


def _sort(own: list[_File], due: list[str]) -> Iterable[Arrival]:
    student = own[0].upload.student
    handed_in = sorted({name for file in own for name in file.assignments})
    lacking = [name for name in due if name not in handed_in]
    strays = [file for file in own if not file.assignments]
    for name in [*handed_in, *(lacking if strays else [])]:
        # A damaged notebook of unknown lesson is the missing one; with none missing, a rival.
        mine = [file for file in own if name in file.assignments]
        mine += strays if name in lacking or not lacking else []
        rivals = [f for f in mine if f.is_notebook] or [f for f in mine if not f.problem]
        distinct = list({file.code or id(file): file for file in rivals}.values())
        problem = " ".join(file.problem for file in distinct or mine).strip()
        if len(distinct) > 1:
            names = ", ".join(file.upload.name for file in distinct)
            problem = (
                f"{len(distinct)} attempts at one lesson ({names}). Keep one, and grade again."
            )
        notes = [f"{file.upload.name} was not graded" for file in mine if file not in rivals]
        attempt = _attempt(distinct or mine, problem, () if problem else notes[:3])
        yield Arrival(student, name, attempt, None if problem else distinct[0].upload)


def _attempt(found: Sequence[_File], problem: str, notes: Sequence[str]) -> Attempt:
    upload = max((file.upload for file in found), key=lambda each: (each.attachment, each.time))
    digests = tuple(sorted(file.file for file in found))
    return Attempt(
        digest(*map(str.encode, digests)) if problem else found[0].code,
        upload.name,
        digests,
        upload.prefix,
        upload.attachment,
        (upload.time, upload.batch_time),
        0 if upload.is_zipped else upload.time,
        upload.batch_time,
        upload.handed_in,
        upload.late,
        problem,
        tuple(notes),
    )
