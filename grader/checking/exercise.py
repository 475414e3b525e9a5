"""What a course's author writes: exercises, their cases, quizzes, and labelled answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar

from grader.checking.dice import Dice

Function = Callable[..., Any]
FunctionT = TypeVar("FunctionT", bound=Function)

REASONS = (
    "stale",
    "error",
    "value",
    "input-changed",
    "no-gradient",
    "gradient",
    "memory",
    "passed",
)
"""The first that applies, in any case, is the verdict's reason."""


@dataclass(frozen=True)
class Case:
    """One call of the answer."""

    args: Mapping[str, Any]
    """By the starter's parameter names. Tensors, modules and optimizers among them are watched."""
    _: KW_ONLY
    caller: Function | None = None
    """What the caller does with the result. Backward starts from what this returns."""
    backward: bool = True
    """False if the answer calls backward itself. An optimizer among `args` implies that."""
    budget: int | None = None
    """The most bytes that the graph may keep, the caller's own tensors aside."""


@dataclass(frozen=True)
class Exercise:
    starter: Function
    """The broken function. Its name is the exercise's, and its docstring the contract."""
    case: Callable[[Dice], Case]
    hints: Sequence[str]
    """Three, from nudge to near-answer."""
    _: KW_ONLY
    fails: str = "stale"
    """The reason for which the starter must fail."""
    points: int = 2
    stops_gradient: bool = False
    """The contract asks for `.detach()`, so finite differences hold what is detached constant."""


@dataclass(frozen=True)
class Quiz:
    """Predictions, one point each.

    A question is a function with no arguments, whose docstring explains the outcome. Its answer is
    what it returns; if that is None, "runs", "raises" or "silent", by what happens when it is run.
    """

    name: str
    ask: str
    choices: Sequence[str]
    questions: Sequence[Callable[[], object]]
    hints: Sequence[str]

    @property
    def points(self) -> int:
        return len(self.questions)


def right(function: FunctionT) -> FunctionT:
    """Mark another correct answer. Its docstring is shown to those who pass."""
    return wrong("passed")(function)


def wrong(reason: str) -> Callable[[FunctionT], FunctionT]:
    """Mark a tempting fix. Answers that behave like it are shown its docstring."""
    if reason not in REASONS:
        raise ValueError(f"{reason!r} is not a reason. Use one of: {', '.join(REASONS)}.")

    def mark(function: FunctionT) -> FunctionT:
        vars(function)["expected_reason"] = reason
        return function

    return mark
