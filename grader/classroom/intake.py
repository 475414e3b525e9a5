"""Find each student's files in a Canvas zip, a Moodle zip, or a folder of subfolders."""

import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from grader.checking import files
from grader.errors import UnusableInput

MAX_FILES = 20_000
MAX_TOTAL_BYTES = 2 * 2**30
_MAX_INFLATION = 200

_CANVAS = re.compile(
    r"(?:LATE_)?anon_([^_]+)_\d+_(.+)|.*?_(\d+)_(?:\d+_(.+)|((?:text|link)\.html))"
)
_MOODLE = re.compile(r"([^/]*?)_(\d*)_?assignsubmission_[a-z]+(?:_/|/|_)(.+)")
_LITTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "timestamp.txt")


@dataclass(frozen=True)
class Student:
    id: str
    name: str = ""
    lms: str = ""
    """canvas, moodle, or nothing."""


@dataclass(frozen=True)
class Upload:
    student: Student
    name: str
    prefix: str
    """How a file must be named, up to its own name, for the LMS to hand it back to this student."""
    size: int
    load: Callable[[], bytes]
    problem: str = ""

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


Entry = tuple[PurePosixPath, int, Callable[[], bytes]]


@contextmanager
def uploads(source: Path, assignments: Sequence[str]) -> Iterator[list[Upload]]:
    """Nothing is unpacked or changed: each file is read where it lies."""
    if source.is_dir():
        yield _identify(source, list(_folder_entries(source)), assignments)
        return
    if not source.exists():
        raise UnusableInput(
            f"There is no {source}. Give the LMS's zip, or a folder with a subfolder for each "
            "student."
        )
    try:
        archive = zipfile.ZipFile(source)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError):
        raise UnusableInput(
            f"{source} is not a whole zip file. Download it again, or give a folder."
        ) from None
    with archive:
        yield _identify(source, _zip_entries(source, archive), assignments)


def of_one_student(folder: Path) -> list[Upload]:
    entries = (each for each in _folder_entries(folder) if each[1] >= 0 and not _is_litter(each[0]))
    return [Upload(Student(""), str(path), "", size, load) for path, size, load in entries]


def _is_litter(path: PurePosixPath) -> bool:
    return any(part.startswith((".", "~$")) or part in _LITTER for part in path.parts)


def _folder_entries(source: Path) -> Iterator[Entry]:
    count = 0
    for folder, subfolders, names in os.walk(source):
        subfolders[:] = [name for name in subfolders if not _is_litter(PurePosixPath(name))]
        if Path(folder) != source:
            yield PurePosixPath(Path(folder).relative_to(source).as_posix()), -1, bytes
        for path in (Path(folder, name) for name in names):
            if (count := count + 1) > MAX_FILES:
                raise UnusableInput(f"{source} holds over {MAX_FILES:,} files. Grade it in parts.")
            if path.is_file():
                yield (
                    PurePosixPath(path.relative_to(source).as_posix()),
                    path.stat().st_size,
                    path.read_bytes,
                )


def _zip_entries(source: Path, archive: zipfile.ZipFile) -> list[Entry]:
    members = archive.infolist()
    if len(members) > MAX_FILES or sum(each.file_size for each in members) > MAX_TOTAL_BYTES:
        raise UnusableInput(
            f"{source} is past the limit of {MAX_FILES:,} files or {MAX_TOTAL_BYTES >> 30} GB "
            "unpacked. Grade it in parts."
        )
    entries: list[Entry] = []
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
        entries.append(
            (path, -1 if name.endswith("/") else member.file_size, partial(archive.read, member))
        )
    return entries


def _identify(source: Path, entries: list[Entry], assignments: Sequence[str]) -> list[Upload]:
    """A size of -1 marks a folder."""
    entries = sorted(
        (each for each in entries if each[0].parts and not _is_litter(each[0])), key=lambda e: e[0]
    )
    while _is_wrapped([path for path, size, _ in entries if size >= 0], assignments):
        entries = [
            (PurePosixPath(*path.parts[1:]), size, load)
            for path, size, load in entries
            if len(path.parts) > 1
        ]
    found = [_upload(*entry) for entry in entries if entry[1] >= 0]
    if not found:
        raise UnusableInput(
            f"{source} holds no files. Give the LMS's zip, or a folder with a subfolder for "
            "each student."
        )
    present = {upload.student.id for upload in found}
    for path, size, load in entries:
        if (
            size < 0
            and len(path.parts) == 1
            and (empty := _upload(path / "-", 0, load)).student.id not in present
        ):
            found.append(
                Upload(
                    empty.student,
                    path.name,
                    "",
                    0,
                    load,
                    "the folder is empty. Ask for the notebook.",
                )
            )
    return found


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
    return len(path.parts) == 1 and bool(
        re.search(r"(^|_)anon_|_\d{3,}_\d{3,}_", path.name) and _CANVAS.fullmatch(path.name)
    )


def _upload(path: PurePosixPath, size: int, load: Callable[[], bytes]) -> Upload:
    text = unicodedata.normalize("NFC", str(path)).encode(errors="replace").decode()
    if moodle := _MOODLE.fullmatch(text):
        name, number, file = moodle.groups()
        prefix = f"{name.replace('_', ' ')}_{number}_assignsubmission_file/"
        problem = "" if number else "Moodle gave this group's work no id. Enter its mark by hand."
        return Upload(Student(number or name, name, "moodle"), file, prefix, size, load, problem)
    folder, _, file = text.partition("/")
    if file:
        return Upload(Student(folder), file, f"{folder}/", size, load)
    if canvas := _CANVAS.fullmatch(text):
        file = canvas[2] or canvas[4] or canvas[5]
        student = Student(
            canvas[1] or canvas[3], "" if canvas[1] else text.partition("_")[0], "canvas"
        )
        return Upload(student, file, text.removesuffix(file), size, load)
    return Upload(
        Student(text), text, "", size, load, f"{text} is in no student's folder. Move it into one."
    )
