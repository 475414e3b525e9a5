"""`grader grade`: take a batch into the records, run what is due, and write the outputs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from grader.checking.files import Cell
from grader.classroom import attempts, intake, outputs, spreadsheets
from grader.classroom import term as terms
from grader.classroom.attempts import Arrival
from grader.classroom.grading import Due, Grading
from grader.classroom.layout import Assignment, digest
from grader.classroom.marking import Marked
from grader.classroom.outputs import Written
from grader.classroom.people import Sheet
from grader.classroom.processes import Processes
from grader.classroom.record import Attempt, Record
from grader.classroom.runner import OurFailure
from grader.classroom.term import Term
from grader.errors import UnusableInput

Progress = Callable[[int], AbstractContextManager[Callable[[], None]]]


def no_progress(total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Batch:
    source: Path | None = None
    roster: Path | None = None
    column: str | None = None
    handed_in: float | None = None
    jobs: int | None = None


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
        notices = _take_in(term, replace(batch, source=source))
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
    return Summary(written, term.batch, term.current, ran, grading.how, term.store.notices, failure)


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


def _take_in(term: Term, batch: Batch) -> list[str]:
    table = spreadsheets.read(batch.roster) if batch.roster else []
    ids = {cell for row in table for cell in row[:6] if cell.isdigit()}
    ids |= {person.id for _, roster in term.people.sheets for person in roster.people}
    assignments, notices = term.classroom.assignments, []
    with ExitStack() as stack:
        opened = batch.source and intake.uploads(batch.source, list(assignments), ids)
        uploads = stack.enter_context(opened) if opened else []
        arrived = attempts.arrivals(assignments, uploads, _known(term))
        current = attempts.usual(Counter(each.assignment for each in arrived)) or term.current
        if batch.roster:
            term.people.add(Sheet(batch.roster.name, current, batch.column, table))
        term.people.current = current
        term.people.save()
        for each in arrived:
            notices += _add(term, each, batch.handed_in)
    for name in current:
        _name_the_anonymous(term, name)
        for record in term.store.of(name) if term.people.own_roster(name) else ():
            times = [each.handed_in for each in term.people.persons(name, record.student)]
            latest = max(filter(None, [record.handed_in, *times]), default=None)
            term.store.put(replace(record, handed_in=latest))
    return notices


def _known(term: Term) -> attempts.Known:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for record in term.store.records.values():
        for attempt in record.attempts:
            for file in attempt.files if attempt.result and not attempt.format_1_rules else ():
                found[file][record.assignment] = attempt.id
    return found


def _add(term: Term, arrival: Arrival, handed_in: float | None) -> list[str]:
    student, name, new, upload = arrival
    new = replace(new, handed_in=new.handed_in or handed_in)
    known = term.store.records.get((name, student.id))
    record = known or Record(student, name)
    # A file that is handed over outside the LMS does not make its student a stranger to it.
    record = replace(record, student=max(student, record.student, key=lambda s: (s.lms, s.name)))
    for old in record.attempts:
        if old.id in (new.id, digest(f"{old.format_1_rules}{new.id}".encode())):
            new = old.seen_again(new)
            break
    record = record.with_attempt(new)
    if upload and not (new.result and term.store.has_cells(record, new)):
        term.store.put_cells(record, new, attempts.cells_of(upload, name))
    term.store.put(record if known else term.with_formgraders_marks(record))
    term.batch.add((name, student.id))
    if record.standing and record.standing.id != new.id:
        return [f"{student.id} {student.name}".strip() + " has a newer attempt, which stands."]
    return []


def _name_the_anonymous(term: Term, name: str) -> None:
    """Canvas numbers an upload the same way whether it names the student or not."""
    records = term.store.of(name)
    owners = {a.attachment: r for r in records if not r.student.is_anonymous for a in r.attempts}
    for record in (each for each in records if each.student.is_anonymous):
        uploads = (each.attachment for each in record.attempts if each.attachment)
        if owner := next(filter(None, map(owners.get, uploads)), None):
            by_hand = {**record.by_hand, **owner.by_hand}
            term.store.put(replace(owner, by_hand=by_hand, penalty=owner.penalty or record.penalty))
            term.book(name).remove(record.student.id)
            term.store.remove(record)
            term.batch.discard((name, record.student.id))
