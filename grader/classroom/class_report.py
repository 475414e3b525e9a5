"""The instructor's page: who needs me, who is missing or late, and what should I teach again?"""

import inspect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from grader.checking.quoting import first_sentence
from grader.classroom.intake import Student
from grader.classroom.layout import Assignment
from grader.classroom.rosters import Person
from grader.classroom.scores import Row, Scores
from grader.drawing import picture, theme
from grader.drawing.cards import Block, Card, Folded, Table, Text
from grader.explaining.words import count

_SHOWN = 6
_MISTAKES = {
    "stale": "Backward still raises an autograd error.",
    "error": "It gives no result. It raises an error that is not autograd's, or does not finish.",
    "value": "It computes the wrong values.",
    "input-changed": "It changes one of the caller's arguments.",
    "no-gradient": "It cuts the gradient off.",
    "gradient": "It runs, but the gradient is wrong.",
    "memory": "It keeps more memory than the budget allows.",
}
_CSS = theme.themed_css(
    f"""<style>body{{max-width:1240px!important}}
.clinic h1{{font-size:22px;margin:10px 0 0}}.clinic.bare .text{{color:{theme.MUTED}}}
.three{{display:grid;grid-template-columns:repeat(auto-fit,minmax(min(330px,100%),1fr));gap:10px}}
.three div.clinic table td{{white-space:normal!important}}.three table{{width:100%}}
.three th:only-child{{display:none}}body>div.clinic{{max-width:none}}</style>"""
)


@dataclass(frozen=True)
class Standing:
    """One assignment, as it is now."""

    assignment: Assignment
    scores: Sequence[Scores]
    missing: Sequence[Person] | None
    """None without a roster."""
    left_out: Sequence[tuple[Student, str]]

    @property
    def graded(self) -> list[Scores]:
        return [each for each in self.scores if not each.needs_you]


def page(standings: Sequence[Standing]) -> bytes:
    parts = (part for each in standings for part in _section(each))
    return picture.page("Class report", _CSS, *parts).encode(errors="replace")


def _who(student: Student) -> str:
    return f"{student.name} ({student.id})" if student.name else student.id


def _list(header: Sequence[str], rows: Sequence[Sequence[str]], most: int = _SHOWN) -> list[Block]:
    rest = [Folded(f"{len(rows) - most} more", [Table(header, rows[most:])])]
    return [Table(header, rows[:most]), *(rest if len(rows) > most else [])] if rows else []


def _section(standing: Standing) -> list[str]:
    graded, out_of = standing.graded, max(each.out_of for each in standing.scores)
    said = f"{len(graded):,} of {count(len(standing.scores), 'submission')} graded"
    if graded:
        said += (
            f", with a mean of {sum(e.total for e in graded) / len(graded):.1f} out of {out_of:g}"
        )
    title = escape(standing.assignment.lesson.title)
    panels = "".join(each(standing).html() for each in (_needs_you, _missing, _teach_again))
    return [
        f'<div class="clinic bare"><h1>{title}</h1>{Text(said + ".").html()}</div>',
        f'<div class="three">{panels}</div>',
        _marks(standing, out_of),
    ]


def _needs_you(standing: Standing) -> Card:
    by_reason: dict[str, list[str]] = {}
    stuck = [(each.student, each.needs_you) for each in standing.scores if each.needs_you]
    stuck += [(student, f"not in the upload: {why}") for student, why in standing.left_out]
    for student, why in stuck:
        by_reason.setdefault(why, []).append(_who(student))
    rows = [[who, why] for why, many in by_reason.items() if len(many) <= 3 for who in many]
    blocks: list[Block] = [
        Folded(f"{len(many)} students: {why.replace('`', '')}", [Text("; ".join(many))])
        for why, many in by_reason.items()
        if len(many) > 3
    ]
    blocks += _list(["student", "why"], rows)
    title = f"Who needs you: {len(stuck) or 'nobody'}"
    return Card("bad" if stuck else "good", title, blocks)


def _missing(standing: Standing) -> Card:
    absent = [_who(Student(each.id, each.name)) for each in standing.missing or ()]
    late = [
        _who(each.student) + (f", {each.late}" if each.late != "late" else "")
        for each in standing.scores
        if each.late
    ]
    zero = [_who(each.student) for each in standing.graded if not each.total]
    blocks: list[Block] = []
    if standing.missing is None:
        blocks.append(Text("Give `--roster` to see who has handed in nothing."))
    for heading, names in (("Handed in nothing", absent), ("Late", late), ("Scored 0", zero)):
        if names:
            blocks.append(Text(f"{heading}: {len(names)}", strong=True))
            blocks += _list(["student"], [[name] for name in names], 4)
    missing = "?" if standing.missing is None else len(absent)
    return Card("note", f"Who is missing or late: {missing} missing, {len(late)} late", blocks)


def _mistake(assignment: Assignment, row: Row) -> str:
    assert row.mark
    if row.is_untouched:
        return "It was not attempted."
    if row.mark.resembles and row.exercise in assignment.lesson.exercises:
        known = (f for f, _ in assignment.course.labelled(row.exercise))
        notes = (inspect.getdoc(f) or "" for f in known if f.__name__ == row.mark.resembles)
        if note := first_sentence(next(notes, "")):
            return note
    return _MISTAKES[row.mark.reason]


def _teach_again(standing: Standing) -> Card:
    """By the automatic check, so that a mark by hand does not hide a mistake."""
    rows = [row for each in standing.scores for row in each.rows if row.mark and row.mark.max_score]
    rows = [row for row in rows if row.mark and not row.mark.other_variant]
    asked = Counter(row.exercise for row in rows)
    wrong: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row.mark and row.mark.missed:
            wrong.update(
                (row.exercise, f"The question `{each}` was missed.") for each in row.mark.missed
            )
        elif row.mark and row.mark.reason != "passed":
            wrong[row.exercise, _mistake(standing.assignment, row)] += 1
    # Each exercise's commonest mistake comes first, so that one hard quiz does not fill the list.
    ranked = sorted(wrong.items(), key=lambda each: (-each[1], each[0]))
    first = {name: (name, what) for (name, what), _ in reversed(ranked)}
    table = [
        [f"{n}\u00a0of\u00a0{asked[name]}", f"`{name}`: {what}"]
        for (name, what), n in sorted(ranked, key=lambda each: each[0] not in first.values())
    ]
    blocks = _list(["students", "mistake"], table) or [Text("No mistake was found.")]
    return Card("note", "What to teach again", blocks)


def _bars(caption: str, values: Mapping[str, float], form: str, colour: str) -> str:
    """As a table, so that it reads at any width."""
    top = max(1, *values.values())
    rows = "".join(
        f'<tr><td>{escape(name)}</td><td>{form.format(value)}</td><td style="width:70%">'
        f'<svg width="100%" height="12"><rect width="{value / top:.1%}" height="12" '
        f'fill="{colour}"/>'
        "</svg></td></tr>"
        for name, value in values.items()
    )
    table = theme.themed_svg(f"<table>{rows}</table>")
    return f'<div class="clinic note"><div class="title">{caption}</div>{table}</div>'


def _marks(standing: Standing, out_of: float) -> str:
    graded, parts = standing.graded, []
    if graded:
        step = math.ceil(max(out_of, 1) / 12)
        totals = Counter(int(each.total // step) * step for each in graded)
        starts = range(0, max(int(out_of), *totals) + 1, step)
        spread = {f"{n}{'+' if step > 1 else ''}\u00a0points": totals[n] for n in reversed(starts)}
        full = Counter(
            r.exercise for e in graded for r in e.rows if (r.score or 0) >= r.max_score > 0
        )
        solved = {row.exercise: full[row.exercise] / len(graded) for row in graded[0].rows}
        parts.append(_bars("Students with each mark", spread, "{}", theme.BLUE))
        parts.append(_bars("Share with full marks", solved, "{:.0%}", theme.GREEN))
    rows = [
        [_who(each.student), "needs you" if each.needs_you else f"{each.total:g}", each.late]
        for each in sorted(standing.scores, key=lambda each: _who(each.student).casefold())
    ]
    parts.append(Card("note", "Each student", _list(["student", "points", ""], rows, 10)).html())
    return f'<div class="three">{"".join(parts)}</div>'
