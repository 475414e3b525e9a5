"""Keep records on disk, each with its attempts' cells and cards beside it."""

import json
import re
import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from grader import atomic
from grader.building import cells
from grader.checking.files import Cell
from grader.classroom import record as records
from grader.classroom import repair
from grader.classroom.intake import Student
from grader.classroom.layout import Classroom, digest
from grader.classroom.record import Attempt, Mark, Published, Record, Result
from grader.errors import UnusableInput

_DAMAGED = (ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class Shown:
    """The bulky part of a result, by exercise. It is read only to write a student's pages."""

    answers: Mapping[str, str] = field(default_factory=dict)
    text: Mapping[str, str] = field(default_factory=dict)
    html: Mapping[str, str] = field(default_factory=dict)


class Store:
    def __init__(self, classroom: Classroom) -> None:
        self._classroom, self._folder = classroom, classroom.secret.folder
        self.notices: list[str] = []
        found = map(self._read, sorted(self._folder.glob("results/*/*.json")))
        self.records = {(each.assignment, each.student.id): each for each in found if each}

    def of(self, assignment: str) -> list[Record]:
        return [self.records[key] for key in sorted(self.records) if key[0] == assignment]

    def put(self, record: Record) -> None:
        if repr(self.records.get(key := (record.assignment, record.student.id))) != repr(record):
            self._write(record)
            self.records[key] = record

    def remove(self, record: Record) -> None:
        self._file(record).unlink()
        del self.records[record.assignment, record.student.id]

    def cells(self, record: Record, attempt: Attempt) -> list[Cell] | None:
        found = self._load(self._beside(record, attempt, "cells"))
        return found and [Cell(*each) for each in found]

    def has_cells(self, record: Record, attempt: Attempt) -> bool:
        return self._beside(record, attempt, "cells").exists()

    def put_cells(self, record: Record, attempt: Attempt, submitted: Sequence[Cell]) -> None:
        listed = [[c.name, c.source, c.grade_id, c.is_code] for c in submitted]
        atomic.write(self._beside(record, attempt, "cells"), json.dumps(listed).encode())

    def shown(self, record: Record, attempt: Attempt) -> Shown:
        return Shown(**self._load(self._beside(record, attempt, "cards")) or {})

    def put_shown(self, record: Record, attempt: Attempt, shown: Shown) -> None:
        atomic.write(self._beside(record, attempt, "cards"), json.dumps(vars(shown)).encode())

    def _file(self, record: Record) -> Path:
        name = digest(record.student.id.encode())[:24]
        return self._folder / "results" / record.assignment / f"{name}.json"

    def _beside(self, record: Record, attempt: Attempt, what: str) -> Path:
        name = f"{self._file(record).stem[:12]}-{attempt.id[:12]}-{what}.json"
        return self._folder / "attempts" / record.assignment / name

    def _write(self, record: Record) -> None:
        content = json.dumps({"format": records.FORMAT, **asdict(record)})
        atomic.write(self._file(record), content.encode())

    def _load(self, file: Path) -> Any:
        try:
            return json.loads(file.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _read(self, file: Path) -> Record | None:
        try:
            fields = json.loads(file.read_bytes())
            if (found := fields.pop("format")) == records.FORMAT:
                return records.from_json(fields)
            if found == 1:
                return self._migrated(fields, file.stat().st_mtime)
        except UnusableInput:
            raise
        except _DAMAGED:
            kept = file.rename(file.with_suffix(f".damaged-{time.time_ns()}"))
            self.notices.append(
                f"A record was damaged, and is kept as {kept}. Grade its zip again."
            )
            return None
        raise UnusableInput(f"{file} was written by a newer Autograd Clinic. Upgrade it.")

    def _prefix_in_feedback(self, assignment: str, student: Student) -> str:
        """Format 1 kept the name of a student's file only in the last batch's feedback.zip."""
        page = self._classroom.notebook("feedback", assignment, student.id).with_suffix(".html")
        last = self._classroom.root / "reports" / "feedback.zip"
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(last) as archive:
            for name in archive.namelist():
                if f"_{student.id}_" in name and archive.read(name) == page.read_bytes():
                    return name.rpartition("feedback")[0]
        return ""

    def _migrated(self, old: dict[str, Any], graded_at: float) -> Record:
        """Format 1 held one attempt's marks and cards. Its answers are in the autograded copy."""
        name, student = old["assignment"], Student(**old["student"])
        rules, marks, notes = self._classroom.assignments[name].rules, old["marks"], old["notes"]
        copy = self._classroom.notebook("autograded", name, student.id)
        notebook = cells.load(copy.read_bytes()) if marks and copy.exists() else []
        answers = {cells.grade_id(c): c["source"] for c in notebook if cells.is_answer(c)}
        result = Result(
            rules,
            tuple(Mark(**{k: v for k, v in m.items() if k not in ("text", "html")}) for m in marks),
            {each: repair.fingerprint(text) for each, text in answers.items()},
            tuple(old["repairs"]),
            tuple(old["untouched"]),
        )
        prefix = self._prefix_in_feedback(name, student)
        attachment = re.search(r"_(\d+)_$", prefix)
        attempt = Attempt(
            old["key"] or "unreadable",
            prefix=prefix,
            attachment=int(attachment[1]) if attachment else 0,
            # Any file that can be read takes the place of one that could not.
            first_seen=(graded_at if marks else 0, 0),
            late_in_lms="late" in notes or None,
            problem="" if marks else " ".join(notes),
            notes=tuple(each for each in notes if marks and each != "late"),
            result=result if marks else None,
            format_1_rules=rules,
        )
        published = Published(attempt=attempt.id, rules=rules, copy=old["copy"])
        record = Record(student, name, (attempt,), published=published)
        text, html = ({m["exercise"]: m[part] for m in marks} for part in ("text", "html"))
        self.put_shown(record, attempt, Shown(answers, text, html))
        own = [
            Cell(
                f"{name}.ipynb, cell {n}", c["source"], cells.grade_id(c), c["cell_type"] == "code"
            )
            for n, c in enumerate(notebook, 1)
        ]
        self.put_cells(record, attempt, own)
        self._write(record)
        return record
