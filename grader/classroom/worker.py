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
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

import torch

from grader.checking import course as courses
from grader.checking import limits, plain, verdict
from grader.checking.answers import Program
from grader.checking.course import Course, read_text
from grader.checking.dice import Dice
from grader.checking.exercise import Exercise, Quiz
from grader.checking.files import Cell
from grader.checking.observation import Observation
from grader.checking.observe import PUBLIC, TOO_SLOW, observe
from grader.classroom import sandbox, stand_ins
from grader.tracing import places

JOB, RESULTS, SCRATCH = "job.json", "results.jsonl", "scratch"


@dataclass(frozen=True)
class Settings:
    course: str
    seed: str
    hidden: tuple[str, ...]
    exercises: tuple[str, ...]
    """Those that run on cases. A quiz's file holds its answers, so it stays unread."""
    seconds: float

    @property
    def deadline(self) -> float:
        """For one exercise, all its cases together, whatever it does to the gentler limit."""
        return 2 * self.seconds


@dataclass(frozen=True)
class Job:
    cells: tuple[Cell, ...]
    exercises: tuple[str, ...]


def _warm_up(settings: Settings) -> Course:
    """Do every lazy import now. No backward pass: autograd's threads would not survive a fork."""
    torch.set_num_threads(1)
    course = courses.load(settings.course)
    for file in course.root.glob("exercises/*.py"):
        places.register_source(str(file), read_text(file))
    for name in settings.exercises:
        file, exercise = course.file("exercises", name), course.exercise(name)
        places.register_source(str(file), read_text(file))
        if isinstance(exercise, Exercise):
            exercise.case(Dice(*PUBLIC[0]))
    import torch.fx.experimental.symbolic_shapes as _  # noqa: F401  backward() imports it, and sympy.

    gc.collect()
    gc.freeze()
    return course


def _work(folder: Path, settings: Settings, course: Course) -> None:
    """Write a line with the protections in force, then a line of observations for each exercise."""
    job = plain.decode(Job, json.loads((folder / JOB).read_bytes()))
    results = open(folder / RESULTS, "a", encoding="utf-8")  # noqa: SIM115
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    os.chdir(folder / SCRATCH)
    os.environ.update(dict.fromkeys(("HOME", "TMPDIR"), str(folder / SCRATCH)))
    _send(results, sandbox.confine(folder / SCRATCH, [Path(each) for each in settings.hidden]))
    program = Program(job.cells)
    stand_ins.install("\n".join(cell.source for cell in job.cells))
    for name in job.exercises:
        faulthandler.dump_traceback_later(settings.deadline, exit=True, file=nowhere)
        answer = program.load(name, settings.seconds)
        seen = [answer] if isinstance(answer, Observation) else []
        if not isinstance(answer, Observation):
            exercise = (
                course.exercise(name) if name in settings.exercises else Quiz(name, "", [], [], [])
            )
            cases = verdict.graded_cases(settings.seed)
            for case, each in zip(
                cases, observe(answer, exercise, cases, "cpu", settings.seconds), strict=False
            ):
                seen.append(each if case in PUBLIC else replace(each, graph=None))
                if each.error:
                    break
        _send(results, plain.encode(seen))
        if seen[-1].error.startswith((TOO_SLOW, "MemoryError")):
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
    settings = plain.decode(Settings, json.loads(sys.stdin.readline()))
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
