"""Find each student's files in a Canvas zip, a Moodle zip, or a folder of subfolders."""

import io
import os
import re
import time
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from grader.checking import files
from grader.errors import UnusableInput

MAX_FILES = 20_000
MAX_TOTAL_BYTES = 2 * 2**30
_MAX_INFLATION = 200

_ANONYMOUS = re.compile(r"(?:LATE_)?anon_([^_]+)_(\d+)_(.+)")
_NO_FILE = re.compile(r".*_(\d+)_((?:text|link)\.html)")
_TWO_IDS = re.compile(r"(?=_(\d+)_(\d+)_(.+))")
_MOODLE = re.compile(r"([^/]*?)_(\d*)_?assignsubmission_[a-z]+(?:_/|/|_)(.+)")
_LITTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
_TIMESTAMP = "timestamp.txt"


@dataclass(frozen=True)
class Student:
    id: str
    name: str = ""
    lms: str = ""
    """canvas, moodle, or nothing."""

    def __str__(self) -> str:
        return f"{self.id} {self.name}".strip()

    @property
    def is_anonymous(self) -> bool:
        return self.lms == "canvas" and not self.name


@dataclass(frozen=True)
class Upload:
    student: Student
    name: str
    prefix: str
    """How a file must be named, up to its own name, for the LMS to hand it back to this student."""
    size: int
    load: Callable[[], bytes]
    problem: str = ""
    time: float = 0
    batch_time: float = 0
    """The date of the zip or folder that it is in."""
    is_zipped: bool = False
    attachment: int = 0
    late: bool | None = None
    """As Canvas has it."""
    handed_in: float | None = None
    """From nbgrader's timestamp.txt."""

    def read(self) -> bytes:
        if self.problem:
            raise UnusableInput(self.problem)
        if self.size > files.MAX_BYTES:
            raise UnusableInput(
                f"{self.name} is over {files.MAX_BYTES >> 20} MB. Ask for it with its outputs "
                "cleared."
            )
        try:
            return self.load()
        except (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UnusableInput(
                f"{self.name} cannot be read ({error}). Download it again."
            ) from None


class _Entry(NamedTuple):
    path: PurePosixPath
    size: int
    """-1 for a folder."""
    load: Callable[[], bytes]
    time: float = 0
    batch_time: float = 0
    is_zipped: bool = False


@contextmanager
def uploads(
    source: Path, assignments: Sequence[str], ids: Collection[str] = ()
) -> Iterator[list[Upload]]:
    """Nothing is unpacked or changed: each file is read where it lies. `ids` are the roster's."""
    if not source.exists():
        raise UnusableInput(
            f"There is no {source}. Give the LMS's zip, or a folder with a subfolder for each "
            "student."
        )
    with ExitStack() as stack:
        if source.is_dir():
            entries = list(_folder_entries(source))
        else:
            entries = _zip_entries(
                source, stack.enter_context(source.open("rb")), source.stat().st_mtime
            )
        yield _identify(source, entries, assignments, ids)


def of_one_student(folder: Path) -> list[Upload]:
    entries = (e for e in _folder_entries(folder) if e.size >= 0 and not _is_litter(e.path))
    found = (Upload(Student(""), str(each.path), "", each.size, each.load) for each in entries)
    return [inner for each in found for inner in _opened(each)]


def _is_litter(path: PurePosixPath) -> bool:
    # A student's name may start with a full stop.
    return any(
        part.startswith(("._", "~$"))
        or part in _LITTER
        or (part.startswith(".") and "_assignsubmission_" not in part)
        for part in path.parts
    )


def _folder_entries(source: Path) -> Iterator[_Entry]:
    count = 0
    for folder, subfolders, names in os.walk(source):
        subfolders[:] = [name for name in subfolders if not _is_litter(PurePosixPath(name))]
        changed = os.stat(folder).st_mtime
        if Path(folder) != source:
            yield _Entry(PurePosixPath(Path(folder).relative_to(source).as_posix()), -1, bytes)
        for path in (Path(folder, name) for name in names):
            if (count := count + 1) > MAX_FILES:
                raise UnusableInput(f"{source} holds over {MAX_FILES:,} files. Grade it in parts.")
            if path.is_file():
                own, stat = PurePosixPath(path.relative_to(source).as_posix()), path.stat()
                yield _Entry(own, stat.st_size, path.read_bytes, stat.st_mtime, changed)


def _zip_entries(source: object, file: IO[bytes], batch_time: float) -> list[_Entry]:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise UnusableInput(
            f"{source} is not a whole zip file. Download it again, or give a folder."
        ) from None
    members = archive.infolist()
    if len(members) > MAX_FILES or sum(each.file_size for each in members) > MAX_TOTAL_BYTES:
        raise UnusableInput(
            f"{source} is past the limit of {MAX_FILES:,} files or {MAX_TOTAL_BYTES >> 30} GB "
            "unpacked. Grade it in parts."
        )
    entries = []
    for member in members:
        name = member.filename.replace("\\", "/")
        if not member.flag_bits & 0x800:  # Many tools write UTF-8 without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode("utf-8")
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:", name):
            raise UnusableInput(
                f"{source} has a path that leaves its folder, {name!r}. Download it from the "
                "LMS again."
            )
        if member.file_size > max(files.MAX_BYTES, _MAX_INFLATION * member.compress_size):
            raise UnusableInput(
                f"{name!r} in {source} is too large: it unpacks to {member.file_size >> 20:,} "
                "MB. Take it out of the zip."
            )
        size, dated = -1 if name.endswith("/") else member.file_size, (*member.date_time, 0, 0, -1)
        load = partial(archive.read, member)
        entries.append(_Entry(path, size, load, time.mktime(dated), batch_time, True))
    return entries


def _identify(
    source: Path, entries: list[_Entry], assignments: Sequence[str], ids: Collection[str]
) -> list[Upload]:
    entries = _unwrapped(entries, assignments)
    if inner := [each for each in entries if _is_a_batch(each)]:
        entries = [each for each in entries if each not in inner]
        for each in inner:
            listed = _zip_entries(each.path, io.BytesIO(each.load()), each.batch_time)
            entries += _unwrapped(listed, assignments)
    stamps = {e.path.parent: _timestamp(e) for e in entries if e.path.name == _TIMESTAMP}
    found = [
        inner
        for each in entries
        if each.size >= 0 and each.path.name != _TIMESTAMP
        for inner in _opened(replace(_upload(each, ids), handed_in=stamps.get(each.path.parent)))
    ]
    if not found:
        raise UnusableInput(
            f"{source} holds no files. Give the LMS's zip, or a folder with a subfolder for "
            "each student."
        )
    present = {upload.student.id for upload in found}
    for each in entries:
        if each.size < 0 and len(each.path.parts) == 1:
            student = _upload(each._replace(path=each.path / "-"), ids).student
            problem = "the folder is empty. Ask for the notebook."
            if student.id not in present:
                found.append(Upload(student, each.path.name, "", 0, bytes, problem))
    return found


def _unwrapped(entries: list[_Entry], assignments: Sequence[str]) -> list[_Entry]:
    entries = [each for each in entries if each.path.parts and not _is_litter(each.path)]
    while _is_wrapped([each.path for each in entries if each.size >= 0], assignments):
        inside = (each for each in entries if len(each.path.parts) > 1)
        entries = [each._replace(path=PurePosixPath(*each.path.parts[1:])) for each in inside]
    return sorted(entries, key=lambda each: each.path)


def _is_a_batch(entry: _Entry) -> bool:
    """A zip at the top that is not named as one student's is an LMS's download, zipped again."""
    path = entry.path
    is_zip = entry.size >= 0 and len(path.parts) == 1 and path.suffix.lower() == ".zip"
    return is_zip and not _is_canvas(path) and not _MOODLE.fullmatch(path.name)


def _opened(upload: Upload, depth: int = 0) -> list[Upload]:
    """The files in a student's own zip. A bad one is their problem, and not the batch's."""
    if not upload.name.lower().endswith(".zip") or depth > 1:
        return [upload]
    try:
        members = _zip_entries(upload.name, io.BytesIO(upload.read()), 0)
        if sum(each.size for each in members) > files.MAX_BYTES:
            raise UnusableInput(f"{upload.name} unpacks to over {files.MAX_BYTES >> 20} MB.")
    except UnusableInput as error:
        return [replace(upload, problem=str(error))]

    def load(position: int) -> bytes:  # The zip is read again, so that no zip stays in memory.
        return _zip_entries(upload.name, io.BytesIO(upload.read()), 0)[position].load()

    inside = [
        replace(upload, name=f"{upload.name}/{each.path}", size=each.size, load=partial(load, at))
        for at, each in enumerate(members)
        if each.path.suffix.lower() in (".ipynb", ".py", ".zip") and not _is_litter(each.path)
    ]
    return [inner for each in inside[:20] for inner in _opened(each, depth + 1)] or [upload]


def _timestamp(entry: _Entry) -> float | None:
    text = entry.load()[:60].decode(errors="replace").strip().replace(" UTC", "+00:00")
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None


def _is_wrapped(paths: list[PurePosixPath], assignments: Sequence[str]) -> bool:
    """Whether everything lies in one folder that is not itself a student's."""
    if len({path.parts[0] for path in paths}) != 1 or any(len(path.parts) < 2 for path in paths):
        return False
    if _MOODLE.fullmatch(str(paths[0])):
        return False
    below = [PurePosixPath(*path.parts[1:]) for path in paths]
    if any(_MOODLE.fullmatch(str(path)) or _is_canvas(path) for path in below):
        return True
    folders = {path.parts[0] for path in below if len(path.parts) > 1}
    deeper = all(len(path.parts) > 2 for path in below)
    loose = any(len(path.parts) == 1 and path.suffix == ".ipynb" for path in below)
    return (len(folders) > 1 or deeper) and not loose and not folders & set(assignments)


def _is_canvas(path: PurePosixPath) -> bool:
    # A student's own `hw_2_1_final.ipynb` must not pass for Canvas's long ids.
    named = _ANONYMOUS.fullmatch(path.name) or re.search(r"_\d{3,}_\d{3,}_.", path.name)
    return len(path.parts) == 1 and bool(named)


def moodle_prefix(name: str, number: str) -> str:
    """Moodle skips a feedback file whose name starts with a full stop or a tilde."""
    return f"{name.replace('_', ' ').lstrip('.~')}_{number}_assignsubmission_file/"


def _upload(entry: _Entry, ids: Collection[str]) -> Upload:
    text = unicodedata.normalize("NFC", str(entry.path)).encode(errors="replace").decode()
    made = partial(
        Upload,
        size=entry.size,
        load=entry.load,
        time=entry.time,
        batch_time=entry.batch_time,
        is_zipped=entry.is_zipped,
    )
    if moodle := _MOODLE.fullmatch(text):
        name, number, file = moodle.groups()
        prefix = moodle_prefix(name, number)
        problem = "" if number else "Moodle gave this group's work no id. Enter its mark by hand."
        return made(Student(number or name, name, "moodle"), file, prefix, problem=problem)
    folder, _, file = text.partition("/")
    if file:
        return made(Student(folder), file, f"{folder}/")
    if found := _ANONYMOUS.fullmatch(text):
        student, prefix = Student(found[1], "", "canvas"), text.removesuffix(found[3])
        return made(student, found[3], prefix, attachment=int(found[2]), late=text[:5] == "LATE_")
    # A group's name, or a file's, may have numbers in it too. Canvas's own ids are long.
    found = min(
        _TWO_IDS.finditer(text),
        key=lambda each: (each[1] not in ids, min(len(each[1]), len(each[2])) < 3),
        default=None,
    )
    if found:
        start = text[: found.start()]
        name, late = start.removesuffix("_LATE"), start.endswith("_LATE")
        # Canvas takes the first two numbers in a feedback file's name for the ids.
        start = re.sub(r"_(?=\d)", "", start)
        student, prefix = Student(found[1], name, "canvas"), f"{start}_{found[1]}_{found[2]}_"
        return made(student, found[3], prefix, attachment=int(found[2]), late=late)
    if found := _NO_FILE.fullmatch(text):
        student = Student(found[1], text.partition("_")[0], "canvas")
        return made(student, found[2], text.removesuffix(found[2]))
    problem = f"{text} is in no student's folder. Move it into one."
    return made(Student(text), text, "", problem=problem)
