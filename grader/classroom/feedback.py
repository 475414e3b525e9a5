"""What one student is shown: a page of feedback, and their notebook in the formgrader."""

import re
from html import escape

from markdown_it import MarkdownIt

from grader.building import bundle, cells
from grader.building.cells import Json
from grader.classroom import repair
from grader.classroom.layout import Assignment
from grader.classroom.scores import Row, Scores
from grader.classroom.store import Shown
from grader.drawing import picture
from grader.drawing.cards import Block, Card, Table, Text

# This preset escapes HTML. A picture would be fetched from somewhere, so there are none.
_MARKDOWN = MarkdownIt("js-default").disable("image")
_FRAME = re.compile(r'(?s)<div class="clinic[^>]*><div class="title">.*?</div>(.*)</div>')


def _body(row: Row, shown: Shown) -> str:
    """The stored card without its title, which has the automatic mark in it."""
    found = _FRAME.fullmatch(shown.html.get(row.exercise, ""))
    is_absent = row.is_untouched and row.mark and row.mark.reason == "error"
    return found[1] if found and not is_absent else ""


def _card(row: Row, score: float, parts: str) -> str:
    is_full = score >= row.max_score
    title = f"{'✓ ' if is_full else ''}`{row.exercise}`: {score:g}/{row.max_score:g}"
    return (
        Card("good" if is_full else "note" if score else "bad", title).html().removesuffix("</div>")
        + f"{parts}</div>"
    )


def _remarks(row: Row) -> str:
    said = ["marked by your instructor"] if row.by_hand.score is not None else []
    said += [f"includes {row.by_hand.extra:g} extra credit"] if row.by_hand.extra else []
    return ", ".join(said or (["not attempted"] if row.is_untouched else []))


def _exercise(row: Row, shown: Shown) -> str:
    comment, body = "", _body(row, shown)
    if row.by_hand.comment:
        text = _MARKDOWN.render(row.by_hand.comment)
        comment = f'<div class="text"><b>Your instructor wrote:</b>{text}</div>'
    if row.by_hand.score is not None and body:
        # The check's own title may give a count, which would read as a second mark.
        body = f"<details><summary>What the automatic check found</summary>{body}</details>"
    if not row.mark and (answer := shown.answers.get(row.exercise)):
        body = f"<details><summary>Your answer</summary>{_MARKDOWN.render(answer)}</details>"
    return _card(row, row.score or 0, comment + body)


def page(assignment: Assignment, scores: Scores, shown: Shown) -> bytes:
    rows = [[f"`{r.exercise}`", f"{r.score:g}/{r.max_score:g}", _remarks(r)] for r in scores.rows]
    if scores.penalty:
        rows.append(["late penalty", f"−{scores.penalty:g}", scores.late])
    blocks: list[Block] = [
        Text(scores.student.name or scores.student.id),
        Table(["exercise", "points", ""], rows),
    ]
    if scores.repairs:
        repairs = "; ".join(scores.repairs) + "."
        blocks.append(Text(repairs, "Your notebook was repaired, at no cost"))
    title = assignment.lesson.title
    summary = Card("note", f"{title}: {scores.total:g} of {scores.out_of:g} points", blocks)
    parts = (_exercise(row, shown) for row in scores.rows)
    return picture.page(title, summary.html(), *parts).encode(errors="replace")


def autograded(assignment: Assignment, scores: Scores, shown: Shown) -> list[Json]:
    """The notebook as the formgrader shows it, and as nbgrader would score it."""
    outputs = {
        cells.check_id(row.exercise): _outputs(
            _card(row, row.automatic or 0, _body(row, shown)),
            shown.text.get(row.exercise, ""),
            row.automatic or 0,
        )
        for row in scores.rows
        if row.mark
    }
    notebook = [
        {**cell, "outputs": outputs[name]} if name in outputs else cell
        for cell in repair.notebook(assignment.release, shown.answers)
        if (name := cells.grade_id(cell)) != bundle.LIBRARY
    ]
    if scores.needs_you:
        notice = f"<p><b>This needs you:</b> {escape(scores.needs_you)}</p>"
        notebook.insert(0, cells.markdown(notice))
    return notebook


def _outputs(html: str, text: str, score: float) -> list[Json]:
    card = {"text/html": picture.styled(html), "text/plain": text}
    return [
        {"output_type": "display_data", "metadata": {}, "data": card},
        {"output_type": "execute_result", "execution_count": None, "metadata": {}}
        | {"data": {"text/plain": f"{score:g}"}},
    ]
