"""Send answers to worker processes, and get plain observations back."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import grader
from grader.checking import limits, reference, serialize
from grader.checking.exercise import Exercise
from grader.checking.files import Cell
from grader.checking.observation import Failure, FailureKind, Observation
from grader.classroom import sandbox, worker
from grader.classroom.layout import Classroom
from grader.classroom.worker import Job, Settings, Task
from grader.errors import UnusableInput

_NEEDED = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
_START_SECONDS = 120
_WORDS = {
    "memory": f"memory is capped at {sandbox.MEMORY_BYTES >> 30} GB",
    "files": "your files are hidden",
    "network": "the network is blocked",
    "processes": "no program can be started",
}


def can_fork() -> bool:
    # macOS has fork, but its system libraries crash in a forked child.
    return sys.platform == "linux" and hasattr(os, "fork") and not os.environ.get("GRADER_NO_FORK")


class Runner:
    """A pool of `jobs` workers. `observe` may be called from that many threads."""

    def __init__(
        self,
        classroom: Classroom,
        exercises: Sequence[str],
        private: Sequence[Path],
        jobs: int,
    ) -> None:
        # In a checkout our solutions lie outside the package, where nothing can be read anyway.
        course = classroom.course
        secrets = [*private, classroom.root, Path(grader.__file__).with_name("course")]
        self.settings = Settings(
            str(course.root),
            tuple(str(path.resolve()) for path in secrets),
            {n: _task(classroom, n) for n in exercises if isinstance(course.exercise(n), Exercise)},
            limits.SECONDS,
        )
        self.fork = can_fork()
        self.protections: set[str] | None = None
        """Those that held in every job so far."""
        self._folder = tempfile.TemporaryDirectory(prefix="grader-", ignore_cleanup_errors=True)
        self._settings_file = Path(self._folder.name, "settings.json")
        self._settings_file.write_bytes(json.dumps(serialize.encode(self.settings)).encode())
        self._alive: set[subprocess.Popen[bytes]] = set()
        self._closed = False
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()
        for _ in range(jobs if self.fork else 0):
            self._idle.put(self._start())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        for process in list(self._alive):
            self._stop(process)
        self._folder.cleanup()

    def describe(self) -> str:
        held = self.protections or set()
        on = ["time is capped", "your environment variables are withheld"]
        on += [words for name, words in _WORDS.items() if name in held]
        off = [name for name in _WORDS if name not in held]
        how = "forked processes" if self.fork else "fresh processes, which is slower"
        warning = f" NOT protected on this system: {', '.join(off)}." if off else ""
        return f"Student code ran in {how}. Protections on: {'; '.join(on)}.{warning}"

    def observe(
        self, cells: Sequence[Cell], exercises: Sequence[str]
    ) -> dict[str, list[Observation]]:
        """If an answer takes its process down, the remaining exercises are run in another."""
        found: dict[str, list[Observation]] = {}
        while left := tuple(name for name in exercises if name not in found):
            started = time.monotonic()
            lines = self._run(Job(tuple(cells), left))
            found |= zip(left, map(_decoded, lines), strict=False)
            if not lines:  # Only an exercise that ran first is blamed for the process's end.
                slow = time.monotonic() - started >= self.settings.deadline
                kind = FailureKind.TOO_SLOW if slow else FailureKind.PROCESS_ENDED
                found[left[0]] = [Observation(Failure(kind, f"{self.settings.deadline:g}"))]
        return found

    def _run(self, job: Job) -> list[bytes]:
        with tempfile.TemporaryDirectory(dir=self._folder.name, ignore_cleanup_errors=True) as name:
            folder = Path(name).resolve()
            (folder / worker.SCRATCH).mkdir()
            (folder / worker.JOB).write_text(json.dumps(serialize.encode(job)), encoding="utf-8")
            with open(folder / worker.RESULTS, "w+b") as results:
                seconds = self.settings.longest(job.exercises) + 5
                finished = self._dispatch(json.dumps([str(folder), seconds, self.fork]), seconds)
                *lines, _ = results.read(self.settings.file_bytes).split(b"\n")
        if not lines or not finished or self._closed:
            # No student's fault, so no student's zero.
            log = Path(self._folder.name, "log")
            last = (
                log.read_text(encoding="utf-8", errors="replace").splitlines()[-1:]
                if log.exists()
                else []
            )
            raise UnusableInput(
                f"A grading process stopped ({''.join(last) or 'killed'}). Run the command "
                "again; with fewer --jobs if memory is short."
            )
        with suppress(ValueError, TypeError):
            held = set(json.loads(lines[0]))
            self.protections = held if self.protections is None else held & self.protections
        return lines[1:]

    def _dispatch(self, request: str, seconds: float) -> bool:
        process = self._idle.get() if self.fork else self._start()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(request.encode() + b"\n")
            if self.fork:
                return bool(process.stdout.readline())
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds + _START_SECONDS)
            return True
        except (OSError, ValueError):
            return False
        finally:
            self._idle.put(process) if self.fork else self._stop(process)

    def _start(self) -> "subprocess.Popen[bytes]":
        environment = {name: os.environ[name] for name in _NEEDED if name in os.environ}
        environment |= dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), self._folder.name)
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONUTF8"), "1")
        # HOME is withheld, so a per-user installation is found only through the path.
        path = [
            str(Path(grader.__file__).parents[1]),
            *(p for p in sys.path if p.endswith("-packages")),
        ]
        environment |= {
            "PYTHONPATH": os.pathsep.join(path),
            "CUDA_VISIBLE_DEVICES": "",
            "USERNAME": "grader",
        }
        with open(Path(self._folder.name, "log"), "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", worker.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=self._folder.name,
                env=environment,
                start_new_session=True,
            )
        self._alive.add(process)
        assert process.stdin
        process.stdin.write(f"{self._settings_file}\n".encode())
        return process

    def _stop(self, process: "subprocess.Popen[bytes]") -> None:
        self._alive.discard(process)
        with suppress(OSError), process:
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()


def _task(classroom: Classroom, name: str) -> Task:
    cases = tuple(classroom.cases(name))
    expected = reference.expected(classroom.course, name, cases)
    size = len(json.dumps(serialize.encode(list(expected.values()))))
    return Task(cases, tuple(expected[case] for case in cases if case.is_public), size)


def _decoded(line: bytes) -> list[Observation]:
    try:
        if seen := [serialize.decode(Observation, each) for each in json.loads(line)]:
            return seen
    except (ValueError, TypeError, RecursionError):
        pass
    return [Observation(Failure(FailureKind.RESULTS_DAMAGED))]
