"""Turn a lesson's Markdown into the learner's notebook and the worked one."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from grader.building import cells, links
from grader.building.cells import Json
from grader.checking import course as courses
from grader.checking import source
from grader.checking.course import Course, Lesson, read_text
from grader.checking.exercise import Quiz
from grader.errors import UnusableInput, need

SETUP = "setup"
_ANSWER_PART = re.compile(r"^<!-- answer -->\n(.*?)^<!-- /answer -->$", re.MULTILINE | re.DOTALL)
_SHOWS = re.compile(r"^#> (.*)\n?", re.MULTILINE)
_README_TABLE = re.compile(r"(?<=<!-- lessons -->\n).*?(?=<!-- /lessons -->)", re.DOTALL)

_INSTALL = """\
if not importlib.util.find_spec("grader"):  # On Colab. Nothing else is installed or upgraded.
    source = "{requirement}"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", source], check=True)
    importlib.invalidate_caches()"""
_NOT_INSTALLED = """\
assert importlib.util.find_spec("grader"), (
    "Start this course with `python start.py`. For Colab, run `python start.py workshop DIR` "
    "on your own machine, and upload a notebook from DIR."
)"""


def is_ours(course: Course) -> bool:
    return course.root == courses.load().root


def learner_path(course: Course, lesson: Lesson) -> Path:
    return course.root / "notebooks" / f"{lesson.name}.ipynb"


def worked_path(course: Course, lesson: Lesson) -> Path:
    return course.root / "solutions" / lesson.name / f"{lesson.name}.ipynb"


def outputs(course: Course, lessons: Sequence[Lesson]) -> dict[Path, bytes]:
    """Every generated file, with what it should hold."""
    made = {}
    for lesson in lessons:
        made[learner_path(course, lesson)] = cells.dump(lesson_cells(course, lesson))
        made[worked_path(course, lesson)] = cells.dump(lesson_cells(course, lesson, worked=True))
    readme = course.root / "README.md"
    if readme.is_file() and _README_TABLE.search(text := read_text(readme)):
        made[readme] = _README_TABLE.sub(lambda _: _lesson_table(course), text).encode()
    return made


def built(course: Course, lesson: Lesson) -> list[Json]:
    """The learner's notebook as last built, which needs no jupytext to read."""
    try:
        return cells.load(learner_path(course, lesson).read_bytes())
    except FileNotFoundError:
        raise UnusableInput(
            f"{lesson.name} is not built. Run `grader build --course {course.root}`."
        ) from None


def rebound(notebook: list[Json], lesson: Lesson, course_expression: str) -> list[Json]:
    """The notebook with a set-up cell that installs nothing and binds the given course."""
    call = f'import grader\n\ngrader.setup("{lesson.name}", course={course_expression})'
    own = re.compile(r"\A.*?^grader\.setup\([^\n]*", re.MULTILINE | re.DOTALL)
    return [
        {**cell, "source": own.sub(lambda _: call, cell["source"])}
        if cells.grade_id(cell) == SETUP
        else cell
        for cell in notebook
        if "badge" not in cell["metadata"].get("tags", [])
    ]


def lesson_cells(course: Course, lesson: Lesson, worked: bool = False) -> list[Json]:
    jupytext = need("jupytext", "lab")
    notebook: list[Json] = []
    for position, part in enumerate(_ANSWER_PART.split(lesson.text)):
        tags = {"tags": [cells.ANSWER_TAG]} if position % 2 else {}
        # Jupytext would make a shell example into a cell that runs.
        part = re.sub(r"^```(?!python$)\w+$", r"\g<0> .noeval", part, flags=re.MULTILINE)
        for cell in jupytext.reads(
            part.strip("\n"), fmt={"extension": ".md", "split_at_heading": True}
        ).cells:
            if cell.cell_type == "code":
                notebook += _expand(course, lesson, cell.source, worked, tags)
            elif cell.source.strip():
                notebook.append(
                    cells.markdown(cell.source.strip().replace(" .noeval\n", "\n"), **tags)
                )
    if [cells.grade_id(cell) for cell in notebook].count(SETUP) != 1:
        raise UnusableInput(f"{lesson.name}/lesson.md needs one code cell that starts with %setup.")
    repository = links.configured(course)
    if repository and repository.on_github and is_ours(course) and not worked:
        notebook.insert(
            0, cells.markdown(repository.badge(f"notebooks/{lesson.name}.ipynb"), tags=["badge"])
        )
    return [*notebook, cells.code(f'grader.progress("{lesson.name}")')]


def _expand(course: Course, lesson: Lesson, text: str, worked: bool, tags: Json) -> list[Json]:
    first, _, rest = text.partition("\n")
    directive, _, argument = first.strip().partition(" ")
    if directive == "%setup":
        setup = f"{_setup(course, lesson, worked)}\n\n{rest.strip()}".strip()
        return [cells.code(setup, nbgrader=cells.nbgrader(SETUP))]
    if directive == "%include":
        return [cells.code(_included(course, *argument.split()), **tags)]
    if directive == "%exercise":
        return _exercise(course, argument.strip(), worked)
    # `#> text` says what the cell must show. It is for the tests, not for the reader.
    shows = _SHOWS.findall(text)
    return [
        cells.code(_SHOWS.sub("", text).rstrip(), **tags, **({"shows": shows} if shows else {}))
    ]


def _setup(course: Course, lesson: Lesson, worked: bool) -> str:
    if not is_ours(course):
        root = "../.." if worked else ".."
        return f'import grader\n\ngrader.setup("{lesson.name}", course="{root}")'
    repository = links.configured(course)
    imports = "import importlib.util" + ("\nimport subprocess\nimport sys" if repository else "")
    install = _INSTALL.format(requirement=repository.requirement) if repository else _NOT_INSTALLED
    return f'{imports}\n\n{install}\n\nimport grader\n\ngrader.setup("{lesson.name}")'


def _included(course: Course, helper: str = "", *names: str) -> str:
    """The named definitions of a helper file; with no names, all but its imports."""
    file = course.root / "exercises" / f"{helper}.py"
    if not file.is_file():
        raise UnusableInput(f"%include {helper}: there is no {file}. Write it, or mend the name.")
    definitions = source.definitions(read_text(file))
    if unknown := [name for name in names if name not in definitions]:
        raise UnusableInput(
            f"%include {helper}: it defines no {unknown[0]}. "
            f"{courses.suggest(unknown, definitions)}"
        )
    return "\n\n\n".join(definitions[name] for name in names or definitions)


def _exercise(course: Course, name: str, worked: bool) -> list[Json]:
    exercise = course.exercise(name)
    answer = (source.solution if worked else source.starter)(course, name)
    check = f'# Stuck? Run grader.hint("{name}") in a new cell.\ngrader.check({name})'
    return [
        *([cells.markdown(_questions(exercise))] if isinstance(exercise, Quiz) else []),
        cells.code(answer, nbgrader=cells.nbgrader(name, solution=True)),
        cells.code(check, nbgrader=cells.nbgrader(cells.check_id(name), points=exercise.points)),
    ]


def _questions(quiz: Quiz) -> str:
    listed = "\n\n".join(f"# {each.__name__}\n{source.body(each)}" for each in quiz.questions)
    return f"{textwrap.dedent(quiz.ask).strip()}\n\n```python\n{listed}\n```"


def _lesson_table(course: Course) -> str:
    repository = links.configured(course)
    badges = repository if repository and repository.on_github else None
    rows = [
        "| Lesson | Minutes | Exercises |" + " |" * bool(badges),
        "| --- | --- | --- |" + " --- |" * bool(badges),
    ]
    for lesson in course.lessons.values():
        path = f"notebooks/{lesson.name}.ipynb"
        row = f"| [{lesson.title}]({path}) | {lesson.minutes} | {len(lesson.exercises)} |"
        rows.append(row + (f" {badges.badge(path)} |" if badges else ""))
    return "\n".join(rows) + "\n"
