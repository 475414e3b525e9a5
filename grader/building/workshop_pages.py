"""A workshop's two pages: the one to project, and the host's run sheet."""

import inspect
from collections.abc import Iterator, Sequence
from html import escape
from itertools import accumulate

from grader.building.handouts import Shelf
from grader.building.routes import Route
from grader.checking.course import Course, Lesson
from grader.checking.exercise import Exercise, Reason
from grader.checking.quoting import first_sentence
from grader.drawing import theme
from grader.errors import need

MARK = '<meta name="generator" content="Autograd Clinic workshop">'
NO_REPOSITORY = (
    "There are no Colab links or QR codes, because no GitHub repository is known. Run "
    "`grader workshop` again with `--repo OWNER/NAME` to get them."
)
_COMMON = f"""
html{{color-scheme:light dark}}h1{{font-size:1.7em;margin:0}}p{{margin:.3em 0 .7em}}
body{{margin:0;padding:2.5vh 3vw;font:17px/1.35 {theme.SANS};color:{theme.INK};
 background:{theme.PAPER}}}
a{{color:{theme.BLUE};font-weight:700;text-decoration:none}}a:hover{{text-decoration:underline}}
small{{color:{theme.MUTED};font-size:.85em;font-weight:400}}"""
_PAGE = f"""
h2{{font-size:1.15em;margin:.9em 0 .3em}}ol{{margin:0;padding:0;list-style:none}}li{{margin:.3em 0}}
.row{{display:grid;gap:14px;grid-template-columns:repeat(auto-fill,minmax(min(230px,100%),1fr))}}
.routes{{grid-template-columns:repeat(auto-fit,minmax(min(300px,100%),1fr))}}
.row>div{{border:1px solid {theme.RULE};border-radius:8px;padding:10px 14px}}
.row>div:has(.qr){{display:flex;flex-direction:column}}
.row h2{{margin-top:0}}.qr{{margin-top:auto}}.qr svg{{width:100%;display:block}}
.large{{display:none}}.large svg{{height:min(80vh,90vw)}}
.large:target{{display:flex;position:fixed;inset:0;flex-direction:column;align-items:center;
 justify-content:center;gap:12px;font-size:1.8em;background:{theme.PAPER}}}"""
_SHEET = f"""
@page{{size:landscape;margin:9mm}}body{{font-size:14px}}h1{{font-size:1.4em}}
table{{border-collapse:collapse;width:100%}}th{{text-align:left;color:{theme.MUTED}}}
td,th{{padding:4px 10px 4px 0;vertical-align:top;border-bottom:1px solid {theme.RULE}}}
td.time{{min-width:5.5em}}ul{{margin:0;padding-left:1.1em}}
@media print{{body{{font-size:8.5pt;padding:0}}td,th{{padding:2px 8px 2px 0}}}}"""


def _html(title: str, css: str, body: str) -> bytes:
    style = theme.SYSTEM_DARK_CSS + theme.themed_css(_COMMON + css)
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8">{MARK}'
        f'<meta name="viewport" content="width=device-width"><title>{_text(title)}</title>'
        f'<style>{style}</style><body class="clinic"><h1>{_text(title)}</h1>{body}</body></html>\n'
    ).encode()


def _text(text: str) -> str:
    return escape(text.replace("`", ""))


def page(course: Course, lessons: Sequence[Lesson], routes: Sequence[Route], shelf: Shelf) -> bytes:
    def link(lesson: Lesson) -> str:
        download = "" if shelf.repository else " download"
        return f'<a href="{escape(shelf.address(lesson.name))}"{download}>{_text(lesson.title)}</a>'

    def card(number: int, lesson: Lesson) -> str:
        start = f"<div>{link(lesson)}" + (
            f" <small>{lesson.minutes}\u00a0min</small>" if lesson.minutes else ""
        )
        if not shelf.repository:
            return f"{start}</div>"
        code = need("segno", "lab").make(shelf.colab(lesson.name), error="l", micro=False)
        qr = code.svg_inline(omitsize=True, light="#fff", title=lesson.title)
        large = f'<a class="large" id="qr-{number}" href="#">{_text(lesson.title)}{qr}</a>'
        return f'{start}<a class="qr" href="#qr-{number}">{qr}</a>{large}</div>'

    def way(route: Route) -> str:
        stops = "".join(
            f"<li>{link(each.lesson)} "
            f"<small>{each.minutes}\u00a0min. {_text(each.task)}</small></li>"
            for each in route.stops
        )
        return (
            f"<div><h2>{route.minutes} minutes</h2>"
            f"<p>{_text(route.about)}</p><ol>{stops}</ol></div>"
        )

    how = "Open a lesson in Colab, then choose Runtime > Run all. There is nothing to install."
    if not shelf.repository:
        how = f"Download a lesson, and in Colab choose File > Upload notebook. {NO_REPOSITORY}"
    enlarge = " <small>Click a code to make it larger.</small>" if shelf.repository else ""
    return _html(
        course.title,
        _PAGE,
        f'<p>{_text(how)}</p><div class="row routes">{"".join(map(way, routes))}</div>'
        f'<h2>All the lessons{enlarge}</h2><div class="row">'
        f"{''.join(card(n, each) for n, each in enumerate(lessons))}</div>",
    )


def _mistakes(course: Course, lesson: Lesson) -> Iterator[str]:
    """The first wrong fix that the author has written for each exercise."""
    for name in lesson.exercises:
        known = course.labelled(name) if isinstance(course.exercise(name), Exercise) else []
        notes = (inspect.getdoc(each) or "" for each, reason in known if reason != Reason.PASSED)
        if note := first_sentence(next(notes, "")):
            yield f"{name}: {note}"


def run_sheet(course: Course, lessons: Sequence[Lesson], routes: Sequence[Route]) -> bytes:
    def clock(route: Route, lesson: Lesson) -> str:
        ends = accumulate(each.minutes for each in route.stops)
        spans = (
            (end - s.minutes, end)
            for s, end in zip(route.stops, ends, strict=True)
            if s.lesson is lesson
        )
        return "".join("–".join(f"{n // 60}:{n % 60:02}" for n in span) for span in spans)

    rows = ""
    taught = [e for e in lessons if any(s.lesson is e for route in routes for s in route.stops)]
    for lesson in taught:
        notes = course.settings.get("host", {}).get(lesson.name, {})
        times = "".join(f'<td class="time">{clock(route, lesson)}</td>' for route in routes)
        show = notes.get("show", "Run its first example, and ask which line wrote to the tensor.")
        expect = notes.get("expect") or list(_mistakes(course, lesson))[:2]
        listed = "".join(f"<li>{_text(each)}</li>" for each in expect)
        rows += f"<tr><td><b>{_text(lesson.title)}</b></td>{times}"
        rows += f"<td>{_text(show)}</td><td><ul>{listed}</ul></td></tr>"
    heads = [
        "lesson",
        *(f"{each.minutes} min" for each in routes),
        "what to show",
        "mistakes to expect",
    ]
    return _html(
        f"{course.title}: the host's run sheet",
        _SHEET,
        "<p><b>Before you start,</b> open each link yourself and choose Run all. Everyone needs a "
        "Google account, and nobody needs a GPU. Colab may warn that Google did not write the "
        "notebook, so tell people to choose Run anyway. The times are estimates.</p>"
        f"<table><tr>{''.join(f'<th>{each}</th>' for each in heads)}</tr>{rows}</table>"
        "<p><b>If someone is stuck,</b> check that they have run the first two cells, and the cell "
        'that they edited. Then have them run <code>grader.hint("name")</code>. Someone who '
        "finishes early can do the parts that the route skips.</p>",
    )
