"""Find a course's folder, without importing torch."""

import os
from pathlib import Path

from grader.errors import UnusableInput

_PACKAGE = Path(__file__).parent


def course_root(path: str | os.PathLike[str] | None = None) -> Path:
    """By default ours: inside the package when installed, beside it in a checkout."""
    if path is None:
        packaged = _PACKAGE / "course"
        path = packaged if (packaged / "exercises").is_dir() else _PACKAGE.parent
    root = Path(path).expanduser().resolve()
    if not (root / "exercises").is_dir():
        raise UnusableInput(
            f"{path} is not a course: it has no exercises folder. `grader new` makes one."
        )
    return root
