"""Run a lesson's notebook in a fresh kernel, as a reader would."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from grader.building import cells, notebooks
from grader.checking.course import Course, Lesson
from grader.errors import UnusableInput, need

SECONDS = 300
"""For one cell."""


def run(course: Course, lesson: Lesson, worked: bool = False) -> Any:
    """Return the notebook with its outputs. A cell that raises is the author's error."""
    nbclient, nbformat = need("nbclient", "lab"), need("nbformat", "lab")
    made = notebooks.lesson_cells(course, lesson, worked)
    made = notebooks.rebound(made, lesson, "import grader", repr(str(course.root)))
    notebook = nbformat.reads(cells.dump(made).decode(), 4)
    client = nbclient.NotebookClient(notebook, timeout=SECONDS, shutdown_kernel="immediate")
    client.coalesce_streams = True
    # This Python's own kernel, whichever one the name "python3" stands for on this machine.
    client.km = manager = client.create_kernel_manager()
    manager.kernel_spec.argv = [
        sys.executable,
        "-m",
        "ipykernel_launcher",
        "-f",
        "{connection_file}",
    ]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        open(os.devnull, "wb") as nowhere,
    ):
        environment = os.environ | {"GRADER_PROGRESS": str(Path(scratch, "progress.db"))}
        folder = notebooks.learner_path(course, lesson).parent
        try:
            return client.execute(
                cwd=str(folder if folder.is_dir() else scratch),
                env=environment,
                stderr=nowhere,
                cleanup_kc=True,
            )
        except nbclient.exceptions.CellExecutionError as error:
            problem = f"{error.ename}: {error.evalue}"
        except (nbclient.exceptions.CellTimeoutError, nbclient.exceptions.DeadKernelError):
            problem = f"it ran for over {SECONDS} seconds, or ended the kernel"
    last = [cell for cell in notebook.cells if cell.get("metadata", {}).get("execution")][-1]
    start = last.source.strip().partition("\n")[0]
    raise UnusableInput(f"{lesson.name}: the cell that starts `{start}` fails. {problem}")
