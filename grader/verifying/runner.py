"""Start each run in a process of its own, and stop it if it hangs."""

import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from grader.jobs.ranks import Children, Limits
from grader.verifying import observer
from grader.verifying.runs import Ending, Plan, Run

TIMEOUT = 120
"""Seconds without a finished backward pass."""
OUTPUT_BYTES = 2**20
_PLAN, _OUT, _ERR = "plan.pickle", "stdout", "stderr"
_ROOT = str(Path(__file__).parents[2])
_CHILD = f"import sys; sys.path.append({_ROOT!r}); from {__name__} import child; child(sys.argv[1])"


class Runner:
    def __init__(
        self, timeout: float = TIMEOUT, tell: Callable[[str], None] = lambda _: None
    ) -> None:
        self.timeout, self._tell = timeout, tell
        self.runs = 0
        self._imports: Sequence[str] = ()

    def run(self, plan: Plan, purpose: str) -> Run:
        self.runs += 1
        self._tell(f"Run {self.runs}: {purpose}")
        with tempfile.TemporaryDirectory(prefix="grader-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            (folder / observer.PULSE).touch()
            process = self._fork(plan, folder) if _can_fork() else _spawn(plan, folder)
            try:
                run = self._wait(process, plan, folder)
            finally:
                process.stop()
            with open(folder / _OUT, "rb") as output:
                run.output = output.read(OUTPUT_BYTES).decode(errors="replace")
        self._imports = run.imports
        return run

    def _fork(self, plan: Plan, folder: Path) -> "_Process":
        """What PyTorch imports late takes seconds, so later runs are given it ready."""
        with warnings.catch_warnings(action="ignore"):
            for name in self._imports:
                with suppress(Exception):
                    importlib.import_module(name)
            sys.stdout.flush()
            sys.stderr.flush()
            (folder / _OUT).touch()
            gc.freeze()
            number = os.fork()
        if number == 0:
            os.setsid()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _observe(plan, folder)
        return _Process(number, lambda: os.waitpid(number, os.WNOHANG)[0] == 0)

    def _wait(self, process: "_Process", plan: Plan, folder: Path) -> Run:
        pulse, children, has_hung = folder / observer.PULSE, Children(folder, Limits()), False
        while process.is_alive() and not has_hung:
            time.sleep(0.003)
            has_hung = time.time() - pulse.stat().st_mtime > self.timeout
            if any(note.is_waiting for note in children.notes()):
                break
        result, notes = folder / observer.RESULT, children.notes()
        run = pickle.loads(result.read_bytes()) if result.exists() else None
        if not (run and run.passes) and any(note.summary.checked.passes for note in notes):
            return Run(Ending.ELSEWHERE, findings=[f for n in notes for f in n.summary.findings])
        if run or has_hung:
            return run or Run(Ending.HUNG)
        last = (folder / _ERR).read_bytes()[-2000:].decode(errors="replace").strip().splitlines()
        return Run(Ending.FAILED, error=" ".join(["The Python process died.", *last[-1:]]))


class _Process:
    def __init__(self, number: int, poll: Callable[[], bool]) -> None:
        self._number, self._poll, self._is_alive = number, poll, True

    def is_alive(self) -> bool:
        self._is_alive = self._is_alive and self._poll()
        return self._is_alive

    def stop(self) -> None:
        """With its loader's workers, and whatever else it started."""
        if sys.platform == "win32":
            if self.is_alive():
                command = ["taskkill", "/F", "/T", "/PID", str(self._number)]
                subprocess.run(command, capture_output=True)
        else:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._number, signal.SIGKILL)
        while self.is_alive():
            with suppress(OSError):
                os.kill(self._number, 9)
            time.sleep(0.01)


def _can_fork() -> bool:
    """On macOS, a forked process crashes in the system's own libraries."""
    return hasattr(os, "fork") and sys.platform == "linux"


def _spawn(plan: Plan, folder: Path) -> _Process:
    (folder / _PLAN).write_bytes(pickle.dumps(plan))
    with open(folder / _OUT, "wb") as out, open(folder / _ERR, "wb") as err:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _CHILD, folder],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            env={"PYTHONHASHSEED": "0", **os.environ, "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
        )
    return _Process(process.pid, lambda: process.poll() is None)


def child(folder: str) -> NoReturn:
    sys.dont_write_bytecode = True
    observer.observe(pickle.loads(Path(folder, _PLAN).read_bytes()), Path(folder))


def _observe(plan: Plan, folder: Path) -> NoReturn:
    try:
        for number, path in enumerate((Path(os.devnull), folder / _OUT, folder / _ERR)):
            os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
        sys.stdout, sys.stderr = (open(n, "w", 1, "utf-8", closefd=False) for n in (1, 2))  # noqa: SIM115
        sys.dont_write_bytecode = True
        observer.observe(plan, folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
