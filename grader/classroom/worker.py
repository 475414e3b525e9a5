"""The process that runs students' code. It never loads a solution and never decides a mark.

It imports PyTorch once, and then forks a confined child for each job named on its standard input.
It is not multiprocessing's fork server, which would hand its children the instructor's environment
and a socket to ask for unconfined siblings on, and would send back pickles.
"""

import faulthandler
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

import torch

from grader.checking import cases, examine, limits, serialize
from grader.checking import course as courses
from grader.checking.answers import Program
from grader.checking.cases import CaseId
from grader.checking.course import Course, read_text
from grader.checking.exercise import Exercise, Quiz
from grader.checking.files import Cell
from grader.checking.observation import Failure, FailureKind, Observation
from grader.classroom import colab_shims, sandbox
from grader.tracing import places

JOB, RESULTS, SCRATCH = "job.json", "results.jsonl", "scratch"


_LEAVES_A_MESS = (FailureKind.TOO_SLOW, FailureKind.TOO_MANY_OPERATIONS, FailureKind.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Task:
    cases: tuple[CaseId, ...]
    expected: tuple[Observation, ...]
    """For the public cases, as in a student's own notebook. They tell which case to trace."""
    result_bytes: int
    """About how large a right answer's results are."""


@dataclass(frozen=True)
class Settings:
    course: str
    hidden: tuple[str, ...]
    tasks: dict[str, Task]
    """The exercises that run on cases. A quiz's file holds its answers, so it stays unread."""
    seconds: float

    @property
    def deadline(self) -> float:
        """For one case, whatever the answer does to the gentler limit."""
        return 2 * self.seconds

    def longest(self, exercises: Sequence[str]) -> float:
        """For a whole job. Each exercise is loaded, run on its cases, and traced on one."""
        cases = sum(len(self.tasks[name].cases) for name in exercises if name in self.tasks)
        return self.deadline * (cases + 2 * len(exercises))

    @property
    def file_bytes(self) -> int:
        return sandbox.FILE_BYTES + sum(task.result_bytes for task in self.tasks.values())


@dataclass(frozen=True)
class Job:
    cells: tuple[Cell, ...]
    exercises: tuple[str, ...]


def _warm_up(settings: Settings) -> Course:
    """Do every lazy import now. No backward pass: autograd's threads would not survive a fork."""
    torch.set_num_threads(1)
    course = courses.load(settings.course)
    for file in (*course.root.glob("exercises/*.py"), *course.root.glob("exercises/*/*/*.py")):
        places.register_source(str(file), read_text(file))
    for name in settings.tasks:
        file, exercise = course.file("exercises", name), course.exercise(name)
        places.register_source(str(file), read_text(file))
        if isinstance(exercise, Exercise):
            cases.make(exercise, cases.plain()[0])
    import torch.fx.experimental.symbolic_shapes as _  # noqa: F401  backward() imports it, and sympy.

    gc.collect()
    gc.freeze()
    return course


def _work(folder: Path, settings: Settings, course: Course) -> None:
    """Write a line with the protections in force, then a line of observations for each exercise."""
    job = serialize.decode(Job, json.loads((folder / JOB).read_bytes()))
    results = open(folder / RESULTS, "a", encoding="utf-8")  # noqa: SIM115
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.chdir(folder / SCRATCH)
    os.environ.update(dict.fromkeys(("HOME", "TMPDIR"), str(folder / SCRATCH)))
    hidden = [Path(each) for each in settings.hidden]
    _send(results, sandbox.confine(folder / SCRATCH, hidden, settings.file_bytes))
    program = Program(job.cells)
    colab_shims.install("\n".join(cell.source for cell in job.cells))
    restart = partial(faulthandler.dump_traceback_later, settings.deadline, exit=True, file=nowhere)
    for name in job.exercises:
        restart()
        answer = program.load(name, settings.seconds)
        if isinstance(answer, Failure):
            seen = [Observation(answer)]
        else:
            task = settings.tasks.get(name, Task((), (), 0))
            exercise = course.exercise(name) if task.cases else Quiz(name, "", [], [], [])
            expected = dict(zip(task.cases, task.expected, strict=False))
            seen = examine.examine(
                answer, exercise, task.cases, expected, "cpu", settings.seconds, restart
            )
        _send(results, serialize.encode(seen))
        if any(each.failure and each.failure.kind in _LEAVES_A_MESS for each in seen):
            return  # It may have left threads or garbage behind, so the rest get a new process.


def _send(results: TextIO, value: object) -> None:
    results.write(json.dumps(value) + "\n")
    results.flush()


def _wait(child: int, seconds: float) -> None:
    end = time.monotonic() + seconds
    while not os.waitpid(child, os.WNOHANG)[0]:
        if time.monotonic() > end:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.004)


def main() -> None:
    settings = serialize.decode(Settings, json.loads(Path(sys.stdin.readline()[:-1]).read_bytes()))
    with limits.contained():
        course = _warm_up(settings)
    for line in sys.stdin:
        folder, seconds, fork = json.loads(line)
        if fork and (child := os.fork()):
            _wait(child, seconds)
            print("done", flush=True)
            continue
        try:
            _work(Path(folder), settings, course)
        finally:
            os._exit(0)


if __name__ == "__main__":
    main()
