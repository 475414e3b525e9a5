"""Copy the lessons to the learner's folder, and run JupyterLab there."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from grader import atomic
from grader.errors import UnusableInput
from grader.locations import path_with_scripts

PAGE = "course"
_HERE = Path(__file__).parent


def copy_lessons(root: Path, folder: Path) -> None:
    """Never over the learner's own. This loads no course, as that would import torch."""
    notebooks = sorted(root.glob("notebooks/*.ipynb"))
    if not notebooks:
        raise UnusableInput(f"{root} has no notebooks. Run `grader build --course {root}`.")
    # The path stands in a Python string, which stands in a JSON one.
    bound = json.dumps(f"course={json.dumps(root.as_posix(), ensure_ascii=False)}")[1:-1]
    for notebook in notebooks:
        if not (copy := folder / notebook.name).exists():
            atomic.write(copy, notebook.read_bytes().replace(b'course=\\"..\\"', bound.encode()))


def serve(root: Path, folder: Path, device: str | None, options: Sequence[str]) -> int:
    variables = {
        "GRADER_LAB_COURSE": str(root),
        "PYTHONSTARTUP": os.environ.get("PYTHONSTARTUP") or str(_HERE / "kernel_startup.py"),
    }
    own = [
        "--ServerApp.jpserver_extensions=grader.lab.server=True",
        f"--LabApp.default_url=/{PAGE}",
        f"--LabApp.app_settings_dir={_HERE / 'settings'}",
    ]
    return jupyterlab(
        folder, variables | ({"GRADER_DEVICE": device} if device else {}), [*own, *options]
    )


def jupyterlab(folder: Path, variables: dict[str, str], options: Sequence[str]) -> int:
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1", "PATH": path_with_scripts()}
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")
    with subprocess.Popen([*command, *options], cwd=folder, env=environment | variables) as server:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C reaches JupyterLab, which asks first.
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    return server.returncode
