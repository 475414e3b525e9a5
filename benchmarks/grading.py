"""`grader grade` beside stock nbgrader, on the same course and the same submissions.

python benchmarks/grading.py [--stock N] [--runs N] [SIZE...]
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from grader.building import cells
from grader.checking import course, quoting, source
from grader.checking.exercise import FindLines, Quiz
from grader.locations import path_with_scripts

COURSE = course.load()
LESSON = COURSE.lesson("02")
TUNED = 'c = get_config()\nc.Execute.shutdown_kernel = "immediate"\n'


def answer(name: str, student: int, dice: random.Random) -> str:
    """A right or a wrong answer, in a text that no other student has."""
    exercise = COURSE.exercise(name)
    if isinstance(exercise, FindLines):
        return dice.choice([source.starter, source.solution])(COURSE, name)
    if isinstance(exercise, Quiz):
        return (
            source.starter(COURSE, name).replace('"?"', f'"{dice.choice(exercise.choices)}"')
            + f"  # {student}"
        )
    options = [
        exercise.starter,
        COURSE.reference(name),
        *(each for each, _ in COURSE.labelled(name)),
    ]
    head = source.starter(COURSE, name).partition("\n")[0]
    lines = [f"note_{student} = {student}", *quoting.body(dice.choice(options)).split("\n")]
    return "\n    ".join([head, *(f"{line}  # {student}" for line in lines)])


def submit(classroom: Path, folder: Path, students: range) -> None:
    release = cells.load(
        (classroom / "release" / LESSON.name / f"{LESSON.name}.ipynb").read_bytes()
    )
    for student in students:
        dice = random.Random(student)
        notebook = [
            {**cell, "source": answer(name, student, dice)}
            if (name := cells.grade_id(cell)) in LESSON.exercises
            else cell
            for cell in release
        ]
        path = folder / f"s{student:04}" / LESSON.name / f"{LESSON.name}.ipynb"
        path.parent.mkdir(parents=True)
        path.write_bytes(cells.dump(notebook))


def timed(folder: Path, *commands: list[str]) -> tuple[float, float]:
    """Run commands side by side. Return the seconds, and the largest process's peak in MB."""
    start, peak = time.perf_counter(), 0
    environment = os.environ | {"PATH": path_with_scripts()}
    running = [
        subprocess.Popen(
            [sys.executable, "-m", *each],
            cwd=folder,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for each in commands
    ]
    for process in running:
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, process.args
        peak = max(peak, usage.ru_maxrss)
    return time.perf_counter() - start, peak / 1024


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1000])
    parser.add_argument(
        "--stock", type=int, default=10, help="submissions that stock nbgrader grades"
    )
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        timed(root, ["grader", "course", "blank", LESSON.name])
        stock = {}
        for label, config, processes in (
            (("stock", "", 1), ("stock, two processes", TUNED, 2)) if options.stock else ()
        ):
            classroom = shutil.copytree(root / "blank", root / label)
            (classroom / "nbgrader_config.py").write_text(config, encoding="utf-8")
            submit(classroom, classroom / "submitted", range(options.stock))
            shares = ["*"] if processes == 1 else ["*[02468]", "*[13579]"]
            commands = (
                ["nbgrader", "autograde", LESSON.name, f"--student={each}"] for each in shares
            )
            stock[label] = timed(classroom, *commands)[0] / options.stock
            print(f"{label}: {stock[label]:.2f} s a submission, without feedback", flush=True)
        for size in options.sizes:
            measure(root, size, options.runs, stock.get("stock", 0))


def measure(root: Path, size: int, runs: int, stock: float) -> None:
    """The late student's batch is the whole download again, with one more notebook in it."""
    inbox, classroom = root / f"in-{size}", root / "ours"
    submit(root / "blank", inbox, range(size))
    times = []
    for _ in range(runs):
        shutil.rmtree(classroom, ignore_errors=True)
        shutil.copytree(root / "blank", classroom)
        seconds, peak = timed(root, ["grader", "grade", classroom.name, inbox.name])
        assert len(list(classroom.glob("feedback/*/*/*.html"))) == size
        times.append(seconds)
    submit(root / "blank", inbox, range(size, size + 1))
    late = timed(root, ["grader", "grade", classroom.name, inbox.name])[0]
    middle = statistics.median(times)
    speeds = [f"{stock * size / each:.0f}x" for each in (middle, max(times), min(times))]
    print(
        f"{size} submissions: {middle / size:.3f} s each, {speeds[0]} stock ({speeds[1]} to "
        f"{speeds[2]}), peak {peak:.0f} MB; one late student {late / middle:.1%}",
        flush=True,
    )


if __name__ == "__main__":
    main()
