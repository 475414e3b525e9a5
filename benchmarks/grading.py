"""`grader grade` beside stock nbgrader, on the same course and the same submissions.

python benchmarks/grading.py [--stock N] [--runs N] [SIZE...]
"""

import argparse
import os
import random
import shutil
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


def timed(folder: Path, *command: str) -> tuple[float, float]:
    """The seconds, and the largest process's peak in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", *command],
        cwd=folder,
        env=os.environ | {"PATH": path_with_scripts()},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def stock_seconds(root: Path, students: int) -> float:
    """For one submission, without feedback."""
    classroom = root / "stock"
    shutil.rmtree(classroom, ignore_errors=True)
    shutil.copytree(root / "blank", classroom)
    (classroom / "nbgrader_config.py").unlink()
    submit(classroom, classroom / "submitted", range(students))
    return timed(classroom, "nbgrader", "autograde", LESSON.name)[0] / students


def our_seconds(root: Path, size: int) -> tuple[float, float, float]:
    """For the class; for the whole download again, with one more notebook; and the peak in MB."""
    inbox, classroom = root / "in", root / "ours"
    for folder in (inbox, classroom):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(root / "blank", classroom)
    submit(classroom, inbox, range(size))
    seconds, peak = timed(root, "grader", "grade", classroom.name, inbox.name)
    assert len(list(classroom.glob("feedback/*/*/*.html"))) == size
    submit(classroom, inbox, range(size, size + 1))
    return seconds, timed(root, "grader", "grade", classroom.name, inbox.name)[0], peak


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1000])
    parser.add_argument("--stock", type=int, default=6, help="submissions for stock nbgrader")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        timed(root, "grader", "course", "blank", LESSON.name)
        for _ in range(options.runs):  # In turns, as a machine's speed drifts.
            stock = stock_seconds(root, options.stock)
            print(f"stock: {stock:.2f} s each", flush=True)
            for size in options.sizes:
                seconds, late, peak = our_seconds(root, size)
                print(
                    f"{size}: {seconds / size:.3f} s each, {stock * size / seconds:.0f}x stock, "
                    f"peak {peak:.0f} MB; one late student {late / seconds:.1%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
