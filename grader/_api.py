"""The functions that a notebook calls."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import torch
from torch import Tensor

from grader.checking import course as courses
from grader.checking import failures, help_cards, limits, reference, seeds, source, verdict
from grader.checking.cases import CaseId
from grader.checking.course import Course
from grader.checking.exercise import Function, Reason
from grader.checking.progress import FILE_NAME, Progress
from grader.checking.verdict import Outcome
from grader.drawing import report
from grader.drawing.cards import Card, Link, Text
from grader.drawing.graph import Graph
from grader.drawing.picture import Picture
from grader.drawing.timeline import timeline
from grader.errors import UnusableInput
from grader.explaining import blind_spots
from grader.explaining.findings import explain
from grader.notebook import answer_cells, display, figures, graded, guide
from grader.notebook import shell as shells
from grader.notebook.display import Displayed
from grader.tracing import findings, session
from grader.tracing.film import Filming
from grader.tracing.views import graph_at


class Finding(findings.Finding):
    """A fault's facts, and its message, which is made from them."""

    @property
    def message(self) -> str:
        return str(explain(self))

    @property
    def title(self) -> str:
        return explain(self).title

    def __str__(self) -> str:
        return self.message


class Trace(session.Session):
    """What `with grader.trace() as t` gives."""

    _reports_last_errors = True  # A caller may well catch the error just to read its finding.

    @property
    def findings(self) -> list[Finding]:
        """The faults found so far. The one that PyTorch's error is about comes first."""
        return [Finding(**vars(finding)) for finding, _ in session.findings_of(self)]

    @property
    def blind_spots(self) -> list[str]:
        """What tracing could not see, each with its remedy."""
        return blind_spots.sentences(session.summary_of(self))

    def graph(self) -> Graph:
        """The graph at the first finding; with none, at the last backward pass."""
        return Graph(graph_at(session.history_of(self)))

    def timeline(self) -> Picture:
        """The saves of, and the writes to, the tensors that matter in that graph."""
        return timeline(session.history_of(self))

    def steps(self) -> Picture:
        """The player, which steps through that graph's forward and backward passes."""
        return report.player(self)


def trace() -> Trace:
    """Record the code in a `with` block. It behaves as it does untraced, exceptions included."""
    return Trace(filming=Filming.IN_CASE)


def draw(tensor: Tensor) -> Graph:
    """The graph behind a tensor, whether healthy, broken or already freed."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"draw() takes a tensor, such as your loss, not a {type(tensor).__name__}.")
    return Graph(graph_at(session.inspect_tensor(tensor)))


@dataclass
class _Binding:
    """What the notebook's set-up cell chose."""

    course_path: Path | None = None
    folder: Path | None = None
    device: str | None = None
    edition: int = 1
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
            self.course.title + (" (for credit)" if self.course.for_credit else ""),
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
    lesson: str,
    course: str | os.PathLike[str] | None = None,
    device: str | None = None,
    *,
    edition: int = 1,
) -> None:
    """Bind this notebook to its course, add `%%explain`, and choose the device for new tensors.

    `edition` says which kinds of exercise the notebook has. From 2, it has find-the-lines ones.
    """
    loaded = courses.load(course)
    chosen = loaded.lesson(lesson)
    _bound.course_path, _bound.folder, _bound.device = loaded.root, Path.cwd(), None
    _bound.device, _bound.edition = _bound.choose(device), edition
    on_gpu = _bound.device not in ("cpu", "meta")
    torch.set_default_device(_bound.device if on_gpu else None)
    if shell := shells.current():
        shell.extension_manager.load_extension("grader")
        guide.install(shell).is_set_up = True
        figures.follow_theme(shell)
        graded.courses.add(loaded)
        for exercise in chosen.exercises:
            shell.user_ns.setdefault(exercise, answer_cells.NotRun(exercise))
        _bound.progress.opened(chosen.name)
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
        self.reason, self.message = str(outcome.reason), outcome.message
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
        outcome = _unchecked(name, fn) or _checked(name, fn, _bound.choose(device))
        card = _bound.with_notices(outcome.card())
    except UnusableInput as error:
        outcome = Outcome(name, Reason.ERROR, 0, 0, str(error))
        card = Card("bad", str(error))
    except KeyboardInterrupt as interrupt:
        _stop(interrupt)
    return (_Score if _grading() else Verdict)(outcome, card)


def _unchecked(name: str, fn: Function) -> Outcome | None:
    """In a notebook, `fn` may be left over from before the learner's last edit."""
    shell, course = shells.current(), _bound.course
    # nbgrader runs each cell once, so there it has nothing older to find.
    is_fresh = _grading() and not isinstance(fn, answer_cells.NotRun)
    if not shell or shell.user_ns.get(name) is not fn or is_fresh:
        return None
    points = course.exercise(name).points
    others = set(course.lesson_of[name].exercises) - {name}
    answer_cells.restore_timed_sources(shell)
    problem = answer_cells.problem(shell, name, fn, source.starter(course, name), others)
    return Outcome(name, Reason.ERROR, 0, points, problem) if problem else None


def _checked(name: str, fn: Function, device: str) -> Outcome:
    course = _bound.course
    cases: Sequence[CaseId] = ()
    if _grading() == "autograde" and course.for_credit and (secret := seeds.above(Path.cwd())):
        course = courses.load(secret.folder)
        cases = reference.graded_cases(course, name, secret)
    outcome = verdict.check(course, name, fn, device, cases)
    _bound.progress.checked(name, outcome.score, outcome.reason)
    _bound.progress.opened(course.lesson_of[name].name)
    return outcome


def _stop(interrupt: KeyboardInterrupt) -> NoReturn:
    if not shells.current():
        raise interrupt
    title = "You interrupted the check, so there is no verdict. Run it again when you are ready."
    display.interrupted(title, failures.own_lines(interrupt))
    raise shells.QuietInterrupt from None


def _helping(make: Callable[[Course, Progress], Card]) -> Displayed:
    try:
        return Displayed(_bound.with_notices(make(_bound.course, _bound.progress)))
    except UnusableInput as error:
        return Displayed(Card("bad", str(error)))
    except KeyboardInterrupt as interrupt:
        _stop(interrupt)


def _name(exercise: str | Function) -> str:
    return str(getattr(exercise, "__name__", exercise))


def hint(exercise: str | Function) -> Displayed:
    """Show one more hint."""
    return _helping(lambda course, store: help_cards.hint(course, store, _name(exercise)))


def solution(exercise: str | Function) -> Displayed:
    """Show a solution."""
    return _helping(lambda course, store: help_cards.solution(course, store, _name(exercise)))


def progress(lesson: str | None = None) -> Displayed:
    """Show your best marks so far, in the course or in one lesson."""
    names = [] if lesson is None else [str(lesson)]

    def card(course: Course, store: Progress) -> Card:
        made = help_cards.report(course, store, course.select(names), _bound.edition)
        page = os.environ.get("GRADER_LAB_PAGE")
        links = [Link("See the whole course", page)] if page else []
        return replace(made, blocks=[*made.blocks, *links])

    return _helping(card)


def compare(exercise: str | Function, *attempts: Function) -> Displayed:
    """Measure attempts at an exercise against the true gradient, without recording a mark."""
    return _helping(
        lambda course, _: help_cards.compare(course, _name(exercise), attempts, _bound.choose(None))
    )
