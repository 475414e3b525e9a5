"""Make the runs of a program alike, and keep them from harming its files."""

import _thread
import io
import os
import random
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

ResultT = TypeVar("ResultT")


def seed() -> None:
    """A program that seeds itself is not affected."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    # This is where `default_rng()` gets a seed when it is given none.
    vars(np.random.bit_generator)["randbits"] = random.Random(0).getrandbits


def divert_checkpoints(folder: Path) -> None:
    """A short script reaches its `torch.save`, and must not overwrite a real checkpoint."""
    save, load = torch.save, torch.load
    diverted: dict[str, Path] = {}

    def to_folder(obj: object, f: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(f, str | os.PathLike):
            f = diverted.setdefault(os.path.abspath(f), folder / f"saved-{len(diverted)}")
        save(obj, f, *args, **kwargs)

    def from_folder(f: Any, *args: Any, **kwargs: Any) -> Any:
        is_path = isinstance(f, str | os.PathLike)
        return load(diverted.get(os.path.abspath(f), f) if is_path else f, *args, **kwargs)

    vars(torch).update(save=to_folder, load=from_folder)


def before_writing(folder: Path, act: Callable[[], None]) -> None:
    """Call `act` whenever this process is about to change a file that is not a temporary one."""
    process, temporary = os.getpid(), tempfile.gettempdir()

    def hook(event: str, args: tuple[Any, ...]) -> None:
        opens = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
        if (opens or event in ("os.rename", "os.remove")) and not isinstance(args[0], int):
            parent = os.path.dirname(os.path.abspath(os.fsdecode(args[0])))
            is_temporary = parent in (str(folder), temporary, "/dev", "/dev/shm")
            if os.getpid() == process and (not is_temporary or parent == os.getcwd()):
                act()

    sys.addaudithook(hook)


def silenced() -> Any:
    """A custom Function may print, and its replays must not add to the program's output."""
    return redirect_stdout(io.StringIO())


def in_a_new_thread(work: Callable[[], ResultT]) -> ResultT:
    """`threading` starts none once the program has ended."""
    future: Future[ResultT] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    _thread.start_new_thread(run, ())
    return future.result()
