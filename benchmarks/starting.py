"""The time from a fresh clone to a lesson whose set-up cell has run, against an earlier commit.

python benchmarks/starting.py [COMMIT]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIRST_LESSON = "import grader, torch; grader.setup('00')"


def seconds(commit: str, folder: Path) -> float:
    """`lab --version` sets everything up, copies the lessons and loads JupyterLab."""
    subprocess.run(["git", "clone", "-q", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "-q", commit], cwd=folder, check=True)
    # Not this environment's Python, whose PyTorch would be used.
    python = Path(sys.base_prefix, "bin", "python3")
    environment = os.environ | {"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}
    start = time.perf_counter()
    for command in (
        [str(python), "start.py", "lab", "work", "--version"],
        [".venv/bin/python", "-c", FIRST_LESSON],
    ):
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    earlier, now = sys.argv[1] if sys.argv[1:] else "9f8557e", "HEAD"
    with tempfile.TemporaryDirectory() as name:
        before, after = seconds(earlier, Path(name, "a")), seconds(now, Path(name, "b"))
    print(f"{earlier}: {before:.0f} s; now: {after:.0f} s; ratio {after / before:.2f}")
