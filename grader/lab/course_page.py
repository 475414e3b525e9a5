"""The page that a learner starts from: each lesson, their marks, and where to go on."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import quote

from grader.checking.progress import FILE_NAME, Entry, Progress
from grader.drawing import theme

_CSS = theme.SYSTEM_DARK_CSS + theme.themed_css(
    f"""
html{{color-scheme:light dark}}
body{{margin:0;font:16px/1.5 {theme.SANS};color:{theme.INK};background:{theme.PAPER}}}
main{{max-width:800px;margin:0 auto;padding:28px 20px}}
h1{{margin:0;font-size:30px}}p{{margin:6px 0;color:{theme.MUTED}}}
a{{color:{theme.BLUE};text-decoration:none}}a:hover{{text-decoration:underline}}
a.go{{display:inline-block;margin:14px 0 18px;padding:10px 18px;border-radius:6px;font-weight:700;
 color:{theme.PAPER};background:{theme.BLUE}}}
table{{border-collapse:collapse;width:100%}}
td{{padding:9px 10px;border-top:1px solid {theme.PANEL}}}
td+td{{text-align:right;white-space:nowrap;color:{theme.MUTED}}}
tr.next{{background:{theme.BLUE_FILL}}}tr.done td:last-child{{color:{theme.GREEN};font-weight:700}}
.bar{{width:110px;height:8px;border-radius:4px;background:{theme.PANEL};margin-left:auto;
 outline:1px solid {theme.RULE}}}
.bar div{{height:100%;border-radius:4px;background:{theme.GREEN}}}
@media (max-width:600px){{.wide{{display:none}}}}"""
)


@dataclass(frozen=True)
class _Lesson:
    file: str
    title: str
    minutes: str
    score: int
    points: int
    is_started: bool

    @property
    def is_done(self) -> bool:
        return self.score >= self.points


def _read(path: Path, entries: Mapping[str, Entry]) -> _Lesson:
    cells = json.loads(path.read_bytes())["cells"]
    text = "\n".join("".join(each["source"]) for each in cells if each["cell_type"] == "markdown")
    marks = (each["metadata"].get("nbgrader", {}) for each in cells)
    points = {m["grade_id"].removesuffix("-check"): m["points"] for m in marks if m.get("grade")}
    title, minutes = re.search(r"^# (.+)", text, re.MULTILINE), re.search(r"(\d+)\sminutes", text)
    return _Lesson(
        path.name,
        title[1].replace("`", "") if title else path.stem,
        f"{minutes[1]} min" if minutes else "",
        sum(min(entries.get(name, Entry()).best, most) for name, most in points.items()),
        sum(points.values()),
        any(name in entries for name in points),
    )


def _lesson(original: Path, copy: Path, entries: Mapping[str, Entry]) -> _Lesson:
    """The learner's copy says what is due, as it may be older than the course."""
    try:
        own = _read(copy, entries)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return _read(original, entries)
    return own if own.points else _read(original, entries)


def _resume(lessons: Sequence[_Lesson], last_opened: str) -> _Lesson | None:
    """The lesson that was opened last; or, if that one is done, the next one that is not."""
    opened = [n for n, each in enumerate(lessons) if each.file == f"{last_opened}.ipynb"]
    started = [n for n, each in enumerate(lessons) if each.is_started]
    at = (opened or started or [0])[-1]
    return next((each for each in (*lessons[at:], *lessons[:at]) if not each.is_done), None)


def _title(root: Path) -> str:
    file = root / "exercises" / "course.toml"
    settings = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
    return settings.get("title", root.name)


def html(root: Path, folder: Path, tree: str) -> str:
    """`tree` is the address under which JupyterLab opens a file."""
    title = _title(root)
    progress = Progress(folder / (os.environ.get("GRADER_PROGRESS") or FILE_NAME), title)
    entries, last_opened = progress.entries(), progress.last_opened()
    originals = sorted(root.glob("notebooks/*.ipynb"))
    lessons = [_lesson(each, folder / each.name, entries) for each in originals]
    practice = [each for each in lessons if not each.points]
    lessons = [each for each in lessons if each.points]
    following = _resume(lessons, last_opened)

    def link(lesson: _Lesson, text: str, style: str = "") -> str:
        return f'<a class="{style}" href="{escape(tree + quote(lesson.file))}">{escape(text)}</a>'

    rows = "".join(
        f'<tr class="{"next" if each is following else "done" if each.is_done else ""}">'
        f'<td>{link(each, each.title)}</td><td class="wide">{each.minutes}</td><td class="wide">'
        f'<div class="bar"><div style="width:{each.score / (each.points or 1):.0%}"></div></div>'
        f"</td><td>{each.score} of {each.points}{' ✓' if each.is_done else ''}</td></tr>"
        for each in lessons
    )
    rows += "".join(f'<tr><td colspan="4">{link(each, each.title)}</td></tr>' for each in practice)
    verb = "Continue with" if entries or last_opened else "Start with"
    action = "<p><b>You have finished every lesson.</b></p>"
    if following:
        action = link(following, f"{verb} lesson {following.title}", "go")
    score, points = sum(each.score for each in lessons), sum(each.points for each in lessons)
    notices = "".join(f"<p>{escape(each)}</p>" for each in progress.notices)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<title>{escape(title)}</title><style>{_CSS}</style><body class="clinic"><main>'
        f"<h1>{escape(title)}</h1><p>You have {score} of {points} points. Your notebooks and "
        f"marks are kept in {escape(str(folder))}.</p>{notices}{action}<table>{rows}</table>"
        "</main></body></html>\n"
    )
