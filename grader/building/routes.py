"""A workshop's routes: which lessons to take in a session of a given length."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from grader.checking.course import Course, Lesson
from grader.errors import UnusableInput

LENGTHS = (45, 90, 180)


class Stop(NamedTuple):
    lesson: Lesson
    minutes: int
    task: str = ""
    """The part of the lesson to do, if not all of it."""


@dataclass(frozen=True)
class Route:
    minutes: int
    about: str
    stops: tuple[Stop, ...]


def of(course: Course, lessons: Sequence[Lesson]) -> list[Route]:
    """The author's own, where all their lessons are here. For other lengths, what fits."""
    by_name, written = {each.name: each for each in lessons}, {}
    try:
        for route in course.settings.get("routes", []):
            if all(stop["lesson"] in by_name for stop in route["stops"]):
                stops = (
                    Stop(by_name[each["lesson"]], int(each["minutes"]), each.get("task", ""))
                    for each in route["stops"]
                )
                written[route["minutes"]] = Route(
                    int(route["minutes"]), route["about"], tuple(stops)
                )
    except (KeyError, TypeError, ValueError):
        raise UnusableInput(
            f"Fix {course.settings_file}: each of `routes` needs `minutes`, `about` and `stops`, "
            "and each stop a `lesson` and its `minutes`."
        ) from None
    return [written.get(n) or _fitted(course, lessons, n) for n in sorted({*LENGTHS, *written})]


def _fitted(course: Course, lessons: Sequence[Lesson], minutes: int) -> Route:
    priority = course.settings.get("workshop_priority", [])
    chosen: list[Lesson] = []
    for lesson in sorted(lessons, key=lambda each: [*priority, each.name].index(each.name)):
        if lesson.minutes and sum(each.minutes for each in (*chosen, lesson)) <= minutes:
            chosen.append(lesson)
    stops = tuple(Stop(each, each.minutes) for each in lessons if each in chosen)
    about = "These whole lessons fit in the time." if stops else "No lesson is that short."
    return Route(minutes, about, stops)
