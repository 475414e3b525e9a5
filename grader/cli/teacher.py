"""Commands for an instructor: course, grade and gradescope."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from grader import atomic
from grader._terminal import say
from grader.cli.common import PATH, course_option
from grader.errors import UnusableInput, need

if TYPE_CHECKING:
    from grader.classroom.rosters import Filled
    from grader.classroom.scores import Scores


@click.command("course")
@click.argument("folder", type=PATH, metavar="DIR")
@click.argument("lessons", nargs=-1, metavar="[LESSON...]")
@course_option
def make_course(folder: Path, lessons: tuple[str, ...], course: Path | None) -> int:
    """Make an nbgrader course, or add lessons to one."""
    need("nbgrader", "classroom")
    from grader.checking import course as courses
    from grader.classroom.create import create

    loaded = courses.load(course)
    for line in create(folder, loaded, loaded.select(lessons)):
        say(line)
    say("Hand out those notebooks. Keep the rest of the folder private: it holds the hidden cases.")
    return 0


@click.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.argument("submissions", type=PATH)
@click.option(
    "--roster",
    type=PATH,
    metavar="FILE",
    help="The Canvas gradebook or Moodle worksheet to fill in.",
)
@click.option(
    "--column",
    metavar="NAME",
    help="The Canvas column to fill, if it is not named as the lesson is.",
)
@click.option("--jobs", type=click.IntRange(1, 64), metavar="N", help="Submissions to run at once.")
@click.option("--course", type=PATH, hidden=True, expose_value=False)  # DIR has its own copy.
def grade(
    folder: Path, submissions: Path, roster: Path | None, column: str | None, jobs: int | None
) -> int:
    """Grade a Canvas zip, a Moodle zip, or a folder with a subfolder for each student."""
    need("nbgrader", "classroom")
    from grader.classroom import gradebook, grading, intake, layout, reports, rosters
    from grader.classroom.attempts import find_attempts, usual
    from grader.classroom.scores import scores_of

    classroom, source = layout.open_classroom(folder), submissions.expanduser().resolve()
    lessons, out = classroom.course.lessons, classroom.root / "reports"
    if classroom.root.is_relative_to(source):
        raise UnusableInput(
            f"{submissions} contains the classroom. Give the submissions' own folder or zip."
        )
    if roster and roster.resolve().parent == out:
        raise UnusableInput(f"{roster} would be overwritten. Move it out of {out}.")
    with (
        intake.uploads(source, list(lessons)) as uploads,
        gradebook.open_book(classroom.root) as book,
    ):
        attempts = find_attempts(classroom.course, uploads)
        due = [lessons[name] for name in usual(Counter(each.assignment for each in attempts))]
        sheet = rosters.load(roster, due, column) if roster else None
        books = {name: gradebook.Book(book, name) for name in lessons}
        with _progress(len(attempts)) as advance:
            ran, how = grading.grade(
                grading.Batch(classroom, source, attempts, books),
                jobs or grading.default_jobs(),
                advance,
            )
        entered = {name: each.by_hand() for name, each in books.items()}
    all_scores = [
        scores_of(each, books[each.assignment].points, entered[each.assignment])
        for each in classroom.results()
    ]
    all_scores.sort(key=lambda each: (each.assignment, each.student.id))
    written = {
        out / reports.GRADES: reports.grades(all_scores),
        out / reports.CLASS_REPORT: reports.class_report(classroom, all_scores),
    }
    batch = {(each.student.id, each.assignment) for each in attempts}
    current = [each for each in all_scores if (each.student.id, each.assignment) in batch]
    filled = None
    if roster and sheet:
        earlier = [
            each for each in all_scores if each.assignment in {lesson.name for lesson in due}
        ]
        filled = rosters.fill(sheet, [*earlier, *current])
        taken = roster.name.lower() in (reports.GRADES, reports.CLASS_REPORT, reports.FEEDBACK)
        written[out / (f"upload-{roster.name}" if taken else roster.name)] = filled.content
    for path, content in written.items():
        atomic.write(path, content)
    reports.write_feedback(classroom, attempts, all_scores, out / reports.FEEDBACK)
    say(f"Ran {ran:,} of {len(attempts):,} submissions (the rest are unchanged, or need you).")
    if how:
        say(how)
    for path in (*written, out / reports.FEEDBACK):
        say(f"wrote {path}")
    _summarise(current, filled)
    return 0


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal; in a log, a line for each tenth."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()) as bar:
        task, done = bar.add_task("Grading", total=total), 0

        def advance() -> None:
            nonlocal done
            done += 1
            bar.advance(task)
            if bar.disable and 10 * done // total > 10 * (done - 1) // total:
                say(f"{done}/{total} done", error=True)

        try:
            yield advance
        except KeyboardInterrupt:
            say("What is graded so far is kept. Run the same command to carry on.", error=True)
            raise


def _summarise(all_scores: Sequence["Scores"], filled: "Filled | None") -> None:
    repaired = [
        (s.student, s.assignment, "; ".join(s.repairs))
        for s in all_scores
        if s.repairs and not s.needs_you
    ]
    stuck = [(s.student, s.assignment, s.needs_you) for s in all_scores if s.needs_you]
    say(f"\ngraded     {len(all_scores) - len(stuck):>4}", "bold green")
    sections = [("repaired", repaired, "bold blue"), ("needs you", stuck, "bold red")]
    if filled:
        sections.append(
            (
                "needs you: graded, but not in the upload",
                [(s, "", why) for s, why in filled.left_out],
                "bold red",
            )
        )
        sections.append(
            (
                "replaces a grade in the LMS",
                [(s, "", how) for s, how in filled.replaced],
                "bold yellow",
            )
        )
    for position, (title, rows, style) in enumerate(sections):
        if rows or position < 2:
            say(f"{title:<10} {len(rows):>4}", style)
        people = [f"{student.id} {student.name}".strip() for student, _, _ in rows]
        width = max(map(len, people), default=0)
        for who, (_, assignment, text) in zip(people, rows, strict=True):
            line = "  ".join(filter(None, [who.ljust(width), assignment, text]))
            say("  " + line.replace("\n", " "))


@click.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.argument("lesson")
@course_option
def gradescope(folder: Path, lesson: str, course: Path | None) -> int:
    """Write a Gradescope autograder zip into DIR, which may be a classroom."""
    from grader.checking import course as courses
    from grader.classroom import gradescope as autograder

    for path in autograder.write(folder, courses.load(course), lesson):
        say(f"wrote {path}")
    say("In Gradescope's autograder settings, choose at least 2 GB of memory.")
    return 0


COMMANDS = (make_course, grade, gradescope)
