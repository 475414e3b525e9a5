"""Start and stop the workers' processes. This imports no PyTorch, so one can be started early."""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import grader

Process = subprocess.Popen[bytes]
_NEEDED = ("PATH", "SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")


def can_fork() -> bool:
    # macOS has fork, but its system libraries crash in a forked child.
    return sys.platform == "linux" and hasattr(os, "fork") and not os.environ.get("GRADER_NO_FORK")


def prefix_for(classroom: Path) -> str:
    """By which a later run knows the temporary folders that a killed one has left."""
    return f"grader-{hashlib.sha256(bytes(classroom.expanduser().resolve())).hexdigest()[:10]}-"


class Processes:
    """A temporary folder, made when it is first needed, and the workers that run in it."""

    def __init__(self, classroom: Path) -> None:
        self._prefix = prefix_for(classroom)
        self.temporary: tempfile.TemporaryDirectory[str] | None = None
        self._alive: set[Process] = set()
        self._spare: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_all()
        if self.temporary:
            self.temporary.cleanup()

    @property
    def folder(self) -> Path:
        if not self.temporary:
            self.temporary = tempfile.TemporaryDirectory(
                prefix=self._prefix, ignore_cleanup_errors=True
            )
        return Path(self.temporary.name)

    def head_start(self) -> None:
        """Let a worker import PyTorch while this process does."""
        with suppress(OSError):
            self._spare.append(self.start())

    def start(self) -> Process:
        if self._spare:
            return self._spare.pop()
        environment = {name: os.environ[name] for name in _NEEDED if name in os.environ}
        environment |= dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(self.folder))
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONUTF8"), "1")
        # HOME is withheld, so a per-user installation is found only through the path.
        installed = (each for each in sys.path if each.endswith("-packages"))
        path = os.pathsep.join([str(Path(grader.__file__).parents[1]), *installed])
        environment |= {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": "", "USERNAME": "grader"}
        main = "import gc; gc.disable(); from grader.classroom.worker import main; main()"
        with open(self.folder / "log", "ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-c", main, "grader.classroom.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=self.folder,
                env=environment,
                start_new_session=True,
            )
        self._alive.add(process)
        return process

    def stop(self, process: Process) -> None:
        self._alive.discard(process)
        with suppress(OSError), process:
            os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()

    def stop_all(self) -> None:
        self._spare.clear()
        for process in list(self._alive):
            self.stop(process)

    def last_words(self) -> str:
        with suppress(OSError, IndexError):
            return (self.folder / "log").read_text("utf-8", "replace").splitlines()[-1]
        return ""
