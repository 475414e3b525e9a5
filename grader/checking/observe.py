"""Run a function on an exercise's cases, and write down what it did. Nothing here judges."""

import inspect
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from grader.checking import limits
from grader.checking.arguments import Arguments
from grader.checking.course import authors_error
from grader.checking.dice import Dice
from grader.checking.exercise import Case, Exercise, Function, Quiz
from grader.checking.observation import MAX_VALUES, Observation, array
from grader.tracing import internals, nodes, places, records, session
from grader.tracing.places import Place

CaseId = tuple[str, int]
"""A seed, and the case's number under it."""

_FACTORY = re.compile(
    r"torch\.(zeros|ones|empty|full|arange|linspace|eye|tensor|rand|randn|randint)\("
)
CASES = 6
PUBLIC: tuple[CaseId, ...] = tuple(("public", index) for index in range(CASES))
TOO_SLOW = "It was stopped after"


def observe(
    function: Function,
    exercise: Exercise | Quiz,
    cases: Sequence[CaseId],
    device: str = "cpu",
    seconds: float = limits.SECONDS,
) -> Iterator[Observation]:
    """One observation a case, stopping after one that no later case could outrank."""
    if problem := _signature_problem(function, exercise):
        yield Observation(error=problem)
    elif isinstance(exercise, Quiz):
        yield _observe_quiz(function, seconds)
    else:
        for case in cases:
            seen = _observe_case(function, exercise, case, device, seconds)
            yield seen
            if seen.error.startswith(TOO_SLOW) or (seen.error and seen.findings):
                return


def _signature_problem(function: Function, exercise: Exercise | Quiz) -> str:
    is_quiz = isinstance(exercise, Quiz)
    name = exercise.name if isinstance(exercise, Quiz) else exercise.starter.__name__
    wanted = [] if is_quiz else list(inspect.signature(exercise.starter).parameters)  # type: ignore[union-attr]
    mend = f"Keep the signature `{name}({', '.join(wanted)})`."
    if not callable(function):
        return f"`{name}` is a {type(function).__name__}, not a function. Run its `def` again."
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        signature.bind(*wanted)
    except TypeError as error:
        return f"It cannot be called as the exercise calls it ({error}). {mend}"
    except ValueError:  # Built-in functions may not say.
        return ""
    given = list(signature.parameters)[: len(wanted)]
    swapped = given != wanted and sorted(given) == sorted(wanted)
    return f"Its parameters are in another order. {mend}" if swapped else ""


def _observe_quiz(function: Function, seconds: float) -> Observation:
    with limits.contained() as output:
        try:
            with limits.time_limit(seconds):
                given = function()
                if not isinstance(given, Mapping):
                    return Observation(returned=structure(given)[0])
                answers = {
                    str(k)[:80]: str(v)[:80] for k, v in given.items() if v not in (None, ...)
                }
        except BaseException as error:
            return failure(error, seconds)
    return Observation(returned="dict", predictions=answers, printed=output.getvalue())


def _observe_case(
    function: Function, exercise: Exercise, case_id: CaseId, device: str, seconds: float
) -> Observation:
    with limits.contained() as output:
        dice = Dice(*case_id, device)
        case = _make_case(exercise, dice)
        arguments = Arguments(case.args)
        ordered = arguments.in_order(exercise.starter)
        trace = session.Session()
        try:
            with trace, limits.time_limit(seconds):
                seen = _run(function, ordered, case, arguments, dice, trace)
        except BaseException as error:
            seen = failure(error, seconds)
        findings = tuple(
            f for f in trace.findings if f.kind == "silent" or (seen.error and f.error)
        )
        if findings and seen.error and findings[0].error[:60] not in seen.error:
            findings = ()  # The answer caught that error, and then met another.
        if device != "cpu" and seen.error:
            seen = replace(seen, made_on_cpu=_made_on_cpu(function))
        if seen.error and not findings:  # An endless loop's graph is large, and beside the point.
            return replace(seen, printed=output.getvalue())
        own = (each for each in session.writes_of(trace) if _is_answer(each, function))
        graph = session.snapshot_of(trace, trace.findings.index(findings[0]) if findings else None)
        return replace(
            seen,
            findings=findings,
            graph=graph,
            cuts=tuple(dict.fromkeys([*seen.cuts, *_telling_cuts(trace, graph, function)])),
            writes=places.one_a_line(own),
            budget=case.budget,
            printed=output.getvalue(),
        )


def _make_case(exercise: Exercise, dice: Dice) -> Case:
    try:
        case = exercise.case(dice)
        inspect.signature(exercise.starter).bind(**case.args)
    except Exception as error:
        raise authors_error(error, inspect.getfile(exercise.case)) from None
    return case


def _run(
    function: Function,
    ordered: list[Any],
    case: Case,
    arguments: Arguments,
    dice: Dice,
    trace: session.Session,
) -> Observation:
    result = function(*ordered)
    with internals.unobserved():
        returned, tensors = structure(result)
        results = tuple(map(array, tensors))
        cuts = tuple(filter(None, map(session.cut_behind, tensors)))
        saved_bytes = _saved_bytes(tensors, arguments) if case.budget is not None else 0
    if case.caller and tensors:
        try:
            tensors = structure(case.caller(result))[1]
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            # A result of the wrong shape is better reported as that than as the caller's error.
            if any(finding.error == str(error) for finding in trace.findings):
                raise
            tensors = []
    if case.backward and not arguments.optimizers:
        _backward([tensor for tensor in tensors if tensor.requires_grad], arguments, dice)
    with internals.unobserved():
        return Observation(
            returned=returned,
            results=results,
            changes=arguments.changes(),
            gradients=arguments.gradients(),
            updates=tuple(arguments.updates),
            cuts=cuts,
            saved_bytes=saved_bytes,
        )


def upstream(outputs: Sequence[Tensor], dice: Dice) -> list[Tensor]:
    """Random, so that errors which cancel in a plain sum still show."""
    return [
        Dice(f"upstream {position}", dice.index).tensor(*each.shape).to(each.device, each.dtype)
        for position, each in enumerate(outputs)
    ]


def _backward(outputs: list[Tensor], arguments: Arguments, dice: Dice) -> None:
    if not outputs or any(each.numel() > MAX_VALUES for each in outputs):
        return
    with internals.unobserved():
        grads = upstream(outputs, dice)
        # An answer may reach one of the learner's own tensors, whose .grad and graph must survive.
        graph = nodes.walk(each.grad_fn for each in outputs)
        leaves = [node.variable for node in graph.values() if hasattr(node, "variable")]
        ours = set(map(id, arguments.leaves.values()))
        theirs = [(t, t.grad) for t in (*leaves, *outputs) if t.is_leaf and id(t) not in ours]
    try:
        for leaf, _ in theirs:
            leaf.grad = None
        torch.autograd.backward(outputs, grads, retain_graph=True)
    finally:
        for leaf, grad in theirs:
            leaf.grad = grad


def structure(result: Any, depth: int = 0) -> tuple[str, list[Tensor]]:
    """A result's outline in words, and the tensors and numbers in it."""
    if isinstance(result, Tensor):
        return "a tensor", [result]
    if isinstance(result, bool | int | float):
        return "a number", [torch.tensor(float(result))]
    if isinstance(result, tuple | list) and depth < 3 and len(result) <= 64:
        parts = [structure(each, depth + 1) for each in result]
        outline = ", ".join(words.removeprefix("a ") for words, _ in parts)
        return f"({outline})", [tensor for _, tensors in parts for tensor in tensors]
    return ("None" if result is None else f"a {type(result).__name__}"), []


def _saved_bytes(outputs: list[Tensor], arguments: Arguments) -> int:
    callers = {records.known_memory(tensor) for tensor in arguments.tensors.values()}
    held = {
        saved.memory: storage.nbytes()
        for op in nodes.walk(each.grad_fn for each in outputs)
        for saved in op.saved
        if saved.memory not in callers
        and saved.storage
        and (storage := saved.storage()) is not None
    }
    return sum(held.values())


def _made_on_cpu(function: Function) -> tuple[Place, ...]:
    """Lines that seem to make a tensor with no device. This only words a message."""
    code = getattr(function, "__code__", None)
    numbers = sorted({line for *_, line in code.co_lines() if line}) if code else []
    lines = (places.place_at(code.co_filename, line, "") for line in numbers if code)
    return tuple(
        each for each in lines if _FACTORY.search(each.source) and "device" not in each.source
    )


def _is_answer(place: Place | None, function: Function) -> bool:
    code = getattr(function, "__code__", None)
    return place is not None and (
        places.owner(place.file) is places.Owner.USER
        or place.file == getattr(code, "co_filename", "")
    )


def _telling_cuts(trace: session.Session, graph: Any, function: Function) -> list[records.Cut]:
    """The likeliest causes of a missing gradient. A `.item()` for logging is the least."""
    own = [cut for cut in session.cuts_of(trace) if _is_answer(cut.place, function)]
    feeding = {cut for step in graph.steps for cut in step.cuts}
    return (
        [cut for cut in own if cut.how == "write"]
        or [cut for cut in own if cut in feeding]
        or [cut for cut in own if cut.how != "number"]
        or own
    )


def failure(error: BaseException, seconds: float = limits.SECONDS) -> Observation:
    """An exception in the learner's code, with only their own frames."""
    if isinstance(error, KeyboardInterrupt):
        raise error
    frames = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    text = f"{type(error).__name__}: {error}".removesuffix(": ")[:600]
    if isinstance(error, limits.TimeLimit):
        text = f"{TOO_SLOW} {seconds:g} seconds. Look for a loop that never ends."
    elif isinstance(error, SystemExit):
        text = "It calls exit(). Return the result instead."
    elif isinstance(error, SyntaxError) and error.filename and error.lineno:
        text = f"{type(error).__name__}: {error.msg}"
        frames.append((error.filename, error.lineno))
    own = [frame for frame in frames if places.owner(frame[0]) is places.Owner.USER]
    lines = dict.fromkeys(places.place_at(file, line, "") for file, line in own)
    return Observation(error=text, error_lines=tuple(lines)[-4:])
