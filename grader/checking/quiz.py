"""Score predictions against what PyTorch does when each question is run."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache

from grader.checking import failures, limits
from grader.checking.exercise import Quiz
from grader.drawing.cards import Block, Table, Text
from grader.errors import UnusableInput
from grader.explaining import words
from grader.tracing import session


@cache
def truth(question: Callable[[], object]) -> str:
    trace = session.Session()
    try:
        with limits.contained(), trace:
            result = question()
    except RuntimeError as error:
        if not failures.is_autograd_error(error):
            raise UnusableInput(f"Fix the quiz question {question.__name__}: {error}") from None
        return "raises"
    if result is not None:
        return str(result)
    return "silent" if session.findings_of(trace) else "runs"


def truths(quiz: Quiz) -> dict[str, str]:
    return {question.__name__: truth(question) for question in quiz.questions}


def score(quiz: Quiz, said: Mapping[str, str], explain: bool) -> tuple[int, list[Block]]:
    """Points and the details. Without `explain`, which answers are wrong is not said."""
    given = {normal(key): normal(value) for key, value in said.items()}
    options = words.joined([f'`"{choice}"`' for choice in quiz.choices], "or")
    points, rows, blank = 0, [], 0
    for question in quiz.questions:
        name = question.__name__
        answer = given.pop(normal(name), "")
        correct = answer == normal(truth(question))
        points += correct
        if answer in ("", "?"):
            blank += 1
            rows.append([f"`{name}`", "not answered", ""])
        elif answer not in map(normal, quiz.choices):
            rows.append([f"`{name}`", f"✗ {answer}", f"Answer with {options}."])
        elif explain:
            rows.append([f"`{name}`", f"{'✓' if correct else '✗'} {answer}", why(question)])
    blocks: list[Block] = [Table(["question", "you said", "why"], rows)] if rows else []
    if blank == quiz.points:
        blocks = [Text(f'No question is answered. Each `"?"` stands for {options}.')]
    return points, [*blocks, *unknown_names(given)]


def missed(quiz: Quiz, said: Mapping[str, str]) -> list[str]:
    given = {normal(key): normal(value) for key, value in said.items()}
    return [name for name, true in truths(quiz).items() if given.get(normal(name)) != normal(true)]


def why(question: Callable[[], object]) -> str:
    return " ".join((inspect.getdoc(question) or "").split())


def unknown_names(names: Collection[str]) -> list[Block]:
    return [Text(f"There is no question called {words.listed(list(names))}.")] if names else []


def normal(text: str) -> str:
    return text.strip().casefold()
