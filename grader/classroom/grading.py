"""Run attempts side by side, and hand over each one's marks as they come."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from grader.checking.files import Cell
from grader.classroom import marking
from grader.classroom.layout import Assignment
from grader.classroom.marking import Marked, Paper
from grader.classroom.processes import Processes, can_fork
from grader.classroom.record import Attempt, Record
from grader.classroom.runner import OurFailure, Runner, Seen
from grader.errors import UnusableInput

_FAILURES_IN_A_ROW = 6
"""After so many failures of ours, the rest would only fail too."""


class Due(NamedTuple):
    record: Record
    attempt: Attempt
    cells: Callable[[], Sequence[Cell]]


Done = tuple[Due, Marked | OurFailure | UnusableInput]


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min((cores or 1) + can_fork(), 8)  # One more keeps the cores busy between jobs.


class Grading:
    def __init__(self, private: Sequence[Path], jobs: int | None, processes: Processes) -> None:
        self._private, self._jobs, self._processes = private, jobs or default_jobs(), processes
        self.how = ""
        """A sentence on the protections that held."""

    def run(self, assignment: Assignment, todo: Sequence[Due]) -> Generator[Done, None, None]:
        if not todo:
            return
        jobs = min(self._jobs, len(todo))
        try:
            runner = Runner(assignment, self._private, self._processes)
        except OSError as error:
            failure = OurFailure(f"{error.filename or 'the temporary folder'}: {error.strerror}")
            yield from ((each, failure) for each in todo)
            return
        # The runner closes first, which is what frees the threads after an interrupt.
        with ThreadPoolExecutor(jobs) as threads, runner:
            yield from _side_by_side(assignment, todo, threads, runner, 3 * jobs)
        self.how = runner.describe() if runner.protections is not None else self.how


def _side_by_side(
    assignment: Assignment,
    todo: Sequence[Due],
    threads: ThreadPoolExecutor,
    runner: Runner,
    at_once: int,
) -> Iterator[Done]:
    running: dict[Future[Seen], tuple[Due, Paper]] = {}
    failures: list[OurFailure] = []

    def finished() -> Iterator[Done]:
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            due, paper = running.pop(future)
            outcome: Marked | OurFailure | UnusableInput
            try:
                outcome = marking.marked(paper, future.result(), runner)
                failures.clear()
            except UnusableInput as error:
                outcome = error
            except OurFailure as failure:
                failures.append(outcome := failure)
            yield due, outcome

    for due in todo:
        if len(failures) >= _FAILURES_IN_A_ROW:
            yield due, failures[-1]
            continue
        try:
            paper = marking.paper(assignment, due.cells(), due.record.student.id)
        except UnusableInput as error:
            yield due, error
            continue
        running[threads.submit(runner.observe, paper.job)] = due, paper
        if len(running) >= at_once:
            yield from finished()
    while running:
        yield from finished()
