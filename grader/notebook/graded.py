"""The exercises that are graded in this kernel, whose answers no tool may give away."""

from grader.checking import source
from grader.checking.course import Course
from grader.drills.generator import Drill

courses: set[Course] = set()
drills: dict[str, Drill] = {}
"""Those that have been shown, by name."""


def starters() -> dict[str, str]:
    found = {name: source.starter(course, name) for course in courses for name in course.lesson_of}
    return found | {name: drill.code for name, drill in drills.items()}
