"""Score predictions against what PyTorch does when each question is run."""

import inspect
from collections.abc import Callable
from functools import cache

from grader.checking import limits
from grader.checking.exercise import Quiz
from grader.checking.observation import Observation
from grader.drawing.cards import Block, Table, Text
from grader.errors import UnusableInput
from grader.tracing.session import Session


@cache
def truth(question: Callable[[], object]) -> str:
    trace = Session()
    try:
        with limits.contained(), trace:
            result = question()
    except RuntimeError as error:
        if not any(finding.error == str(error) for finding in trace.findings):
            raise UnusableInput(f"Mend the quiz question {question.__name__}: {error}") from None
        return "raises"
    if result is not None:
        return str(result)
    return "silent" if trace.findings else "runs"


def truths(quiz: Quiz) -> dict[str, str]:
    return {question.__name__: truth(question) for question in quiz.questions}


def score(
    quiz: Quiz, seen: Observation, true: dict[str, str], explain: bool
) -> tuple[int, str, list[Block]]:
    """Points, a title and the details. Without `explain`, which answers are wrong is not said."""
    if seen.returned != "dict":
        hint = " Is the `return` missing?" if seen.returned == "None" else ""
        return 0, f"It returns {seen.returned}, and should return a dict of answers.{hint}", []
    given = {_plain(key): _plain(value) for key, value in seen.predictions.items()}
    choices = list(map(_plain, quiz.choices))
    options = " or ".join(f"`{choice}`" for choice in quiz.choices)
    points, rows = 0, []
    for question in quiz.questions:
        name = question.__name__
        answer = given.pop(_plain(name), "")
        correct = answer == _plain(true[name])
        points += correct
        if answer in ("", "?"):
            rows.append([f"`{name}`", "not answered", ""])
        elif answer not in choices:
            rows.append([f"`{name}`", f"✗ {answer}", f"Answer with {options}."])
        elif explain:
            why = " ".join((inspect.getdoc(question) or "").split())
            rows.append([f"`{name}`", f"{'✓' if correct else '✗'} {answer}", why])
    blocks: list[Block] = [Table(["question", "you said", "why"], rows)] if rows else []
    if len(rows) == quiz.points and all(row[1] == "not answered" for row in rows):
        blocks = [Text(f'Replace each `"?"` with {options}, and run both cells again.')]
    if given:
        blocks.append(
            Text(f"There is no question called {', '.join(f'`{key}`' for key in list(given)[:5])}.")
        )
    return points, f"{points} of {quiz.points} right.", blocks


def _plain(text: str) -> str:
    return text.strip().casefold()
