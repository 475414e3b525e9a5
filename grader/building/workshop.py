"""A folder of standalone notebooks, with a page to project and a run sheet."""

from collections.abc import Sequence
from pathlib import Path

from grader import atomic
from grader.building import bundle, cells, handouts, routes, workshop_pages
from grader.building.handouts import Shelf
from grader.building.links import Repository
from grader.checking.course import Course, Lesson
from grader.errors import UnusableInput

PAGES, SHEETS = ("index.html", "workshop.html"), ("run-sheet.html", "workshop-run-sheet.html")
"""The second name is used if the host has a file of their own under the first."""
_EARLIER_PAGE = b"<p>Open a lesson in Colab, then choose Runtime &gt; Run all."


def write(
    course: Course, lessons: Sequence[Lesson], folder: Path, repository: Repository | None
) -> list[Path]:
    if repository and not repository.on_github:
        raise UnusableInput("Colab opens links only from GitHub. Give --repo as OWNER/NAME.")
    if folder.resolve() == course.root / "notebooks":
        raise UnusableInput("That folder holds the course's own notebooks. Choose another.")
    shelf = Shelf(repository, path_in_repository(folder))
    made = {folder / name: each for name, each in handouts.made(course, lessons, shelf).items()}
    for path, content in made.items():
        if path.exists() and _has_work(path, content):
            raise UnusableInput(
                f"{path} has been worked in, and would be lost. Move it, or choose another folder."
            )
    ways = routes.of(course, lessons)
    made[_free(folder, PAGES)] = workshop_pages.page(course, lessons, ways, shelf)
    made[_free(folder, SHEETS)] = workshop_pages.run_sheet(course, lessons, ways)
    for path, content in made.items():
        atomic.write(path, content)
    return list(made)


def _free(folder: Path, names: Sequence[str]) -> Path:
    for path in (folder / name for name in names):
        marks = (workshop_pages.MARK.encode(), _EARLIER_PAGE)
        if not path.exists() or any(each in path.read_bytes() for each in marks):
            return path
    raise UnusableInput(f"{path} is not this command's own. Move it, or choose another folder.")


def _has_work(path: Path, fresh: bytes) -> bool:
    """Whether a notebook is anything but an unopened product of this command."""
    try:
        old = cells.load(path.read_bytes())
    except (ValueError, KeyError, TypeError):
        return True

    def answers(notebook: list[cells.Json]) -> list[str]:
        return [c["source"] for c in notebook if cells.is_answer(c)]

    ours = bundle.LIBRARY in map(cells.grade_id, old)
    return (
        not ours or any(c.get("outputs") for c in old) or answers(old) != answers(cells.load(fresh))
    )


def path_in_repository(folder: Path) -> str:
    """Where the folder will be on GitHub: its place in its git checkout, or else its own name."""
    folder = folder.resolve()
    top = next(
        (each for each in (folder, *folder.parents) if (each / ".git").exists()), folder.parent
    )
    return "".join(f"{part}/" for part in folder.relative_to(top).parts)
