"""The exercises that are graded in this kernel, whose answers no tool may give away."""

from grader.checking import source
from grader.checking.course import Course

courses: set[Course] = set()


def starters() -> dict[str, str]:
    return {name: source.starter(course, name) for course in courses for name in course.lesson_of}
