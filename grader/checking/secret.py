"""The seed of a class's hidden cases, kept with the instructor's copy of the course."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path

from grader.errors import UnusableInput

FOLDER = "clinic"
FILE = "classroom.json"
FORMAT = 1


@dataclass(frozen=True)
class Secret:
    folder: Path
    """A course, with its solutions."""
    seed: str


def fresh() -> bytes:
    return json.dumps({"format": FORMAT, "seed": secrets.token_hex(16)}).encode()


def read(classroom: Path) -> Secret | None:
    file = classroom / FOLDER / FILE
    if not file.is_file():
        return None
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] == FORMAT:
            return Secret(file.parent, str(stored["seed"]))
    except (ValueError, KeyError, TypeError):
        raise UnusableInput(f"{file} is damaged. Restore it from a backup.") from None
    raise UnusableInput(f"{classroom} was made by a newer Autograd Clinic. Upgrade it.")


def above(folder: Path) -> Secret | None:
    """nbgrader runs a notebook a few folders below the course's root."""
    return next(filter(None, map(read, folder.parents)), None)
