"""`grader grade`: take a batch into the records, run what is due, and write the outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from grader.checking.course import suggest
from grader.checking.files import Cell
from grader.classroom import filing, outputs
from grader.classroom import term as terms
from grader.classroom.filing import Batch
from grader.classroom.grading import Due, Grading
from grader.classroom.layout import Assignment
from grader.classroom.marking import Marked
from grader.classroom.outputs import Written
from grader.classroom.processes import Processes
from grader.classroom.record import Attempt, Record
from grader.classroom.runner import OurFailure
from grader.classroom.term import Term
from grader.drills.variants import login_of
from grader.errors import UnusableInput

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]


def no_progress(total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass
class Summary:
    written: Written
    batch: set[tuple[str, str]]
    current: Sequence[str]
    ran: int
    how: str
    notices: list[str]
    failure: str
    """A failure of ours that left some submissions ungraded."""


def grade(
    folder: Path, batch: Batch, progress: Progress = no_progress, processes: Processes | None = None
) -> Summary:
    with terms.opened(folder, processes) as term:
        root, source = term.classroom.root, batch.source and batch.source.expanduser().resolve()
        if source and root.is_relative_to(source):
            raise UnusableInput(
                f"{batch.source} contains the classroom. Give the submissions' own folder or zip."
            )
        if batch.roster and batch.roster.resolve().parent == root / "reports":
            raise UnusableInput(f"{batch.roster} would be overwritten. Move it out of reports/.")
        if not source and not term.store.records:
            raise UnusableInput("Nothing has been graded yet. Give the submissions' zip or folder.")
        notices = filing.take_in(term, replace(batch, source=source))
        summary = finish(term, batch.jobs, progress, source)
        summary.notices += notices
        return summary


def refresh(folder: Path, assignment: str = "") -> Summary | None:
    """Bring the outputs up to date, if anything has been handed in."""
    with terms.opened(folder) as term:
        if assignment and term.store.of(assignment):
            term.people.current = [assignment]
        return (
            finish(term)
            if (term.store.of(assignment) if assignment else term.store.records)
            else None
        )


def finish(
    term: Term,
    jobs: int | None = None,
    progress: Progress = no_progress,
    source: Path | None = None,
) -> Summary:
    """Run each standing attempt that has no marks under today's rules, and write the outputs."""
    ran, failure = 0, ""
    todo = {name: due(term, each) for name, each in term.classroom.assignments.items()}
    grading = Grading([source] if source else [], jobs, term.processes)
    waiting = {(name, each.record.student.id) for name, own in todo.items() for each in own}
    with progress(len(waiting | term.batch)) as advance:
        for _ in term.batch - waiting:
            advance()
        for name, own in todo.items():
            with closing(grading.run(term.classroom.assignments[name], own)) as results:
                for (record, attempt, _), outcome in results:
                    if isinstance(outcome, Marked):
                        keep(term, record, attempt, outcome)
                        ran += 1
                    elif isinstance(outcome, OurFailure):
                        failure = str(outcome)
                        term.not_run[name, record.student.id] = f"not graded yet, because {outcome}"
                    else:
                        term.not_run[name, record.student.id] = str(outcome)
                    advance()
    written = outputs.write(term, source)
    notices = [*term.store.notices, *_unused_extensions(term)]
    return Summary(written, term.batch, term.current, ran, grading.how, notices, failure)


def _unused_extensions(term: Term) -> Iterator[str]:
    for name in term.current:
        if roster := term.people.roster(name):
            known = {login_of(each.student.id) for each in term.store.of(name)}
            known |= {login for each in roster.people for login in (each.id, *each.logins)}
            for login in sorted(
                term.classroom.assignments[name].deadline.extensions.keys() - known
            ):
                advice = suggest([login], sorted(known))
                yield f"{name} gives an extension to {login}, who is not in the roster. {advice}"


def due(term: Term, assignment: Assignment) -> list[Due]:
    found = []
    for record in term.store.of(assignment.name):
        attempt = record.standing
        is_marked = attempt and attempt.result and attempt.result.rules == assignment.rules
        if attempt and not attempt.problem and not is_marked:
            found.append(Due(record, attempt, partial(_cells, term, record, attempt)))
    return found


def _cells(term: Term, record: Record, attempt: Attempt) -> Sequence[Cell]:
    if found := term.store.cells(record, attempt):
        return found
    raise UnusableInput("its copy in the classroom is lost. Grade its zip again")


def keep(term: Term, record: Record, attempt: Attempt, marked: Marked) -> None:
    term.store.put_shown(record, attempt, marked.shown)
    term.store.put(record.with_attempt(replace(attempt, result=marked.result)))
