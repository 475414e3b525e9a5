"""Start an instructor's own course, lesson or exercise from an example that works."""

import json
import keyword
import re
from pathlib import Path

from grader.checking.course import FORMAT, Course, read_text
from grader.errors import UnusableInput

EXAMPLE = "scaled_gate"

_LESSON = """\
# {title}

After this lesson you can say why a sigmoid's result must not be overwritten. About 15 minutes.

```python
%setup
import torch
from torch import Tensor, nn
```

## The error

Sigmoid keeps its result for backward, and line 4 writes over it.

```python
%%explain
x = torch.randn(3, requires_grad=True)
gate = torch.sigmoid(x)
gate += 1
gate.sum().backward()
```
"""
_SECTION = """
## Exercise: `{name}`

```python
%exercise {name}
```
"""
_TEMPLATES = Path(__file__).with_name("templates")
"""Each holds an exercise's file, and after this line its solution's, if it needs one."""
_DIVIDER = "# ---- solution\n"


def new(
    folder: Path, lesson: str | None, exercise: str | None, template: str = "function"
) -> list[Path]:
    """Make whichever of course, lesson and exercise does not exist. Return the files written."""
    course = Course(folder)
    lesson = lesson or (None if course.lessons else "01-first-lesson")
    if lesson is None:
        raise UnusableInput(
            f"{folder} is a course already. Add to it with `grader new {folder} LESSON [EXERCISE]`."
        )
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", lesson, re.ASCII):
        raise UnusableInput(
            f"{lesson!r} cannot name a lesson. Use letters, digits and hyphens, as in 02-masks."
        )
    if exercise is None and lesson in course.lessons:
        raise UnusableInput(f"{lesson} exists already. Name an exercise to add to it.")
    name = exercise or (f"{EXAMPLE}_{len(course.lesson_of) + 1}" if course.lesson_of else EXAMPLE)
    if (
        not re.fullmatch(r"[A-Za-z]\w{0,49}", name, re.ASCII)
        or keyword.iskeyword(name)
        or name in _RESERVED
    ):
        raise UnusableInput(
            f"{name!r} cannot name an exercise. Use a function's name, as in masked_mean."
        )
    texts = read_text(_TEMPLATES / f"{template}.txt").replace("NAME", name).split(_DIVIDER)
    paths = (folder / top / lesson / f"{name}.py" for top in ("exercises", "solutions"))
    made = dict(zip(paths, texts, strict=False))
    if name in course.lesson_of or any(path.exists() for path in made):
        raise UnusableInput(f"The exercise {name} exists already. Choose another name.")
    title = re.sub(r"^0?(\d+) ", r"\1. ", lesson.replace("-", " ").title())
    text = course.lessons[lesson].text if lesson in course.lessons else _LESSON.format(title=title)
    made[folder / "exercises" / lesson / "lesson.md"] = text + _SECTION.format(name=name)
    if not course.settings_file.exists():
        made[course.settings_file] = (
            f"format = {FORMAT}\ntitle = {json.dumps(folder.name, ensure_ascii=False)}\n"
        )
    for path, content in made.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode())
    return list(made)


_RESERVED = (
    "case",
    "torch",
    "nn",
    "grader",
    "gate",
    "x",
    "right",
    "wrong",
    "setup",
    "library",
    "Tensor",
)
