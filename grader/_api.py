"""The functions that a notebook calls."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from grader import _display
from grader._display import Displayed
from grader.checking import coaching, limits, secret, verdict
from grader.checking import course as courses
from grader.checking.course import Course
from grader.checking.exercise import Function
from grader.checking.observe import CaseId
from grader.checking.progress import FILE_NAME, Progress
from grader.checking.verdict import Outcome
from grader.drawing.cards import Card, Text
from grader.drawing.graph import Graph
from grader.drawing.picture import Picture
from grader.drawing.timeline import timeline
from grader.errors import UnusableInput
from grader.tracing import session


class Trace(session.Session):
    """What `with grader.trace() as t` gives."""

    def graph(self) -> Graph:
        """The graph at the first finding; with none, at the last backward pass."""
        return Graph(session.snapshot_of(self))

    def timeline(self) -> Picture:
        """The saves of, and the writes to, the tensors that matter in that graph."""
        return timeline(session.snapshot_of(self))


def trace() -> Trace:
    """Record the code in a `with` block. It behaves as it does untraced, exceptions included."""
    return Trace()


def draw(tensor: Tensor) -> Graph:
    """The graph behind a tensor, whether healthy, broken or already freed."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"draw() takes a tensor, such as your loss, not a {type(tensor).__name__}.")
    return Graph(session.inspect_tensor(tensor))


@dataclass
class _Binding:
    """What the notebook's set-up cell chose."""

    course_path: Path | None = None
    folder: Path | None = None
    device: str | None = None
    stores: dict[tuple[Path, str], Progress] = field(default_factory=dict)

    @property
    def course(self) -> Course:
        return courses.load(self.course_path)

    @property
    def progress(self) -> Progress:
        path = os.environ.get("GRADER_PROGRESS") or (self.folder or Path.cwd()) / FILE_NAME
        # A for-credit copy keeps its own marks, and a grading run leaves no file behind.
        key = (
            Path(":memory:" if _grading() else path),
            self.course.title + " (for credit)" * self.course.for_credit,
        )
        return self.stores.setdefault(key, Progress(*key))

    def choose(self, device: str | torch.device | None) -> str:
        return limits.choose_device(
            device or self.device or os.environ.get("GRADER_DEVICE") or None
        )

    def with_notices(self, card: Card) -> Card:
        notices, self.progress.notices = self.progress.notices, []
        return replace(card, blocks=[*card.blocks, *map(Text, notices)])


_bound = _Binding()


def _grading() -> str:
    return os.environ.get("NBGRADER_EXECUTION", "")


def setup(
    lesson: str, course: str | os.PathLike[str] | None = None, device: str | None = None
) -> None:
    """Bind this notebook to its course, add `%%explain`, and choose the device for new tensors."""
    loaded = courses.load(course)
    loaded.lesson(lesson)
    _bound.course_path, _bound.folder, _bound.device = loaded.root, Path.cwd(), None
    _bound.device = _bound.choose(device)
    on_gpu = _bound.device not in ("cpu", "meta")
    torch.set_default_device(_bound.device if on_gpu else None)
    if shell := _display.notebook_shell():
        shell.extension_manager.load_extension("grader")
    name = (
        f" ({torch.cuda.get_device_name(_bound.device)})"
        if _bound.device.startswith("cuda")
        else ""
    )
    print(f"Ready: PyTorch {torch.__version__} on {_bound.device}{name}.")


class Verdict(Displayed):
    """The result of a check."""

    def __init__(self, outcome: Outcome, card: Card) -> None:
        self.exercise, self.passed = outcome.exercise, outcome.passed
        self.reason, self.message = outcome.reason, outcome.message
        self.score, self.max_score = outcome.score, outcome.max_score
        super().__init__(card)

    def __bool__(self) -> bool:
        return self.passed


class _Score(Verdict):
    """nbgrader takes a test cell's last value as its score, and a non-number as full marks."""

    _ipython_display_ = _repr_html_ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return str(self.score)


def check(fn: Function, device: str | torch.device | None = None) -> Verdict:
    """Judge the answer to the exercise that `fn` is named after, and show the verdict."""
    name = getattr(fn, "__name__", "")
    try:
        if not name or not callable(fn):
            raise UnusableInput(
                "Give check() the function itself, with no quotes or brackets: "
                "`grader.check(my_answer)`."
            )
        course, cases = _bound.course, list[CaseId]()
        if _grading() == "autograde" and course.for_credit and (kept := secret.above(Path.cwd())):
            course, cases = courses.load(kept.folder), verdict.graded_cases(kept.seed)
        outcome = verdict.check(course, name, fn, _bound.choose(device), cases)
        _bound.progress.checked(name, outcome.score, outcome.reason)
        card = _bound.with_notices(outcome.card())
    except UnusableInput as error:
        outcome = Outcome(name, "error", 0, 0, str(error))
        card = Card("bad", str(error))
    return (_Score if _grading() else Verdict)(outcome, card)


def _helping(make: Callable[[Course, Progress], Card]) -> Displayed:
    try:
        return Displayed(_bound.with_notices(make(_bound.course, _bound.progress)))
    except UnusableInput as error:
        return Displayed(Card("bad", str(error)))


def _name(exercise: str | Function) -> str:
    return str(getattr(exercise, "__name__", exercise))


def hint(exercise: str | Function) -> Displayed:
    """Show one more hint."""
    return _helping(lambda course, store: coaching.hint(course, store, _name(exercise)))


def solution(exercise: str | Function) -> Displayed:
    """Show a solution."""
    return _helping(lambda course, store: coaching.solution(course, store, _name(exercise)))


def progress(lesson: str | None = None) -> Displayed:
    """Show your best marks so far, in the course or in one lesson."""
    names = [] if lesson is None else [str(lesson)]
    return _helping(lambda course, store: coaching.report(course, store, course.select(names)))


def compare(exercise: str | Function, *attempts: Function) -> Displayed:
    """Measure attempts at an exercise against the true gradient, without recording a mark."""
    return _helping(
        lambda course, _: coaching.compare(course, _name(exercise), attempts, _bound.choose(None))
    )
