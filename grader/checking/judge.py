"""Compare an answer's observation with the reference's. Nothing here runs the answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from grader.checking import closeness
from grader.checking.closeness import close
from grader.checking.exercise import REASONS
from grader.checking.observation import Array, Observation, Update
from grader.drawing import labels, plots
from grader.drawing.cards import Block, Line, Table, Text, finding_blocks
from grader.drawing.graph import Graph
from grader.drawing.timeline import timeline, wants_timeline
from grader.tracing.findings import Finding

Gradients = Mapping[str, Array | None]

_CUTS = {
    "detach": "`.detach()` keeps the values and drops their history, so backward stops there, and "
    "what came before gets no gradient along this path.",
    "data": "`.data` keeps the values and drops their history, so backward stops there.",
    "no_grad": "Under `no_grad` nothing is recorded, so backward stops at what is computed there.",
    "copy": "A new tensor built from another's values has no history, so backward stops there.",
    "number": "A Python number has no history, so backward stops there.",
    "write": "Autograd never saw this write. The values changed, but backward still differentiates "
    "the computation as it was without it.",
}
_DEVICE_ERRORS = ("same device", "expected device", "is not on the expected device", "device type")


@dataclass(frozen=True)
class Fault:
    reason: str
    title: str
    blocks: Sequence[Block] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return REASONS.index(self.reason)


def judge(seen: Observation, expected: Observation) -> Fault | None:
    return next(_faults(seen, expected), None)


def mixes_devices(seen: Observation) -> bool:
    return any(phrase in seen.error for phrase in _DEVICE_ERRORS)


def _faults(seen: Observation, expected: Observation) -> Iterator[Fault]:
    if seen.error:
        yield _raised(seen)
    yield from _values(seen, expected)
    yield from _inputs(seen, expected)
    if expected.updates:
        yield from _training(seen, expected)
    else:
        yield from _gradients(seen, seen.gradients, expected.gradients, "")
    yield from _detached(seen, expected)
    yield from _final_state(seen, expected)
    if expected.budget is not None and seen.saved_bytes > expected.budget:
        sizes = {"yours": seen.saved_bytes, "budget": expected.budget}
        title = (
            f"The gradient is right, but the graph keeps {seen.saved_bytes:,} bytes; the "
            f"budget is {expected.budget:,}."
        )
        yield Fault(
            "memory", title, [plots.bars(sizes, "bytes kept for backward", "{:,}"), *_graph(seen)]
        )


def _graph(seen: Observation) -> list[Graph]:
    return [Graph(seen.graph)] if seen.graph and seen.graph.steps else []


def _explained(finding: Finding, seen: Observation) -> list[Block]:
    extra = [timeline(seen.graph)] if seen.graph and wants_timeline(seen.graph) else []
    # The advice would give the exercise away; hints do that, on request.
    return finding_blocks(finding, *_graph(seen), *extra, advice=False)


def _raised(seen: Observation) -> Fault:
    if seen.findings and seen.findings[0].error:
        return Fault("stale", seen.findings[0].title, _explained(seen.findings[0], seen))
    blocks: list[Block] = [Line("at", place) for place in seen.error_lines]
    if mixes_devices(seen):
        blocks = [*(Line("made", place) for place in seen.made_on_cpu), *blocks]
        advice = (
            "A tensor made with no `device=`, such as `torch.zeros(n)`, is on the CPU. Give it "
            "`device=x.device`, or use `x.new_zeros(n)` or `torch.zeros_like(x)`."
        )
        return Fault(
            "error", "It mixes tensors from two devices.", [*blocks, Text(advice), Text(seen.error)]
        )
    return Fault("error", seen.error, blocks)


def _values(seen: Observation, expected: Observation) -> Iterator[Fault]:
    if expected.returned == "None":
        return
    if seen.returned != expected.returned or len(seen.results) != len(expected.results):
        hint = " Is the `return` missing?" if seen.returned == "None" else ""
        yield Fault(
            "value", f"It returns {seen.returned}, and should return {expected.returned}.{hint}"
        )
    for position, (yours, true) in enumerate(zip(seen.results, expected.results, strict=False)):
        name = _result_name(position, expected)
        if yours.shape != true.shape:
            yield Fault(
                "value",
                f"{name} has shape {list(yours.shape)}, and should have {list(true.shape)}.",
            )
        elif yours.dtype != true.dtype:
            yield Fault("value", f"{name} has dtype {yours.dtype}, and should have {true.dtype}.")
        elif not close(yours, true):
            yield _wrong_values(f"{name} has the wrong values", yours, true, seen)
        elif yours.attached and not true.attached:
            yield Fault("value", f"{name} is still attached to the graph, and should not be.")


def _result_name(position: int, expected: Observation) -> str:
    return f"Item {position} of the result" if len(expected.results) > 1 else "The result"


def _wrong_values(title: str, yours: Array, true: Array, seen: Observation) -> Fault:
    k = closeness.factor(yours, true)
    blocks: list[Block] = [Table(["at", "yours", "expected"], closeness.side_by_side(yours, true))]
    blocks += [Line("writes", place) for place in seen.writes[:3]]
    return Fault("value", title + (f": {k:.4g} times what they should be." if k else "."), blocks)


def _inputs(seen: Observation, expected: Observation) -> Iterator[Fault]:
    for name, change in seen.changes.items():
        if name not in expected.changes:
            blocks: list[Block] = [Line("written", change.place)] if change.place else []
            blocks.append(Text("The caller may still need it, and so may a graph of theirs."))
            yield Fault("input-changed", f"It changes the caller's `{name}`.", blocks)


def _detached(seen: Observation, expected: Observation) -> Iterator[Fault]:
    for position, (yours, true) in enumerate(zip(seen.results, expected.results, strict=False)):
        if true.attached and not yours.attached:
            yield Fault(
                "no-gradient", f"{_result_name(position, expected)} has no graph.", _causes(seen)
            )


def _training(seen: Observation, expected: Observation) -> Iterator[Fault]:
    names = list(dict.fromkeys(update.optimizer for update in (*expected.updates, *seen.updates)))
    steps = {name: [u for u in seen.updates if u.optimizer == name] for name in names}
    true_steps = {name: [u for u in expected.updates if u.optimizer == name] for name in names}
    for name in names:
        if len(steps[name]) != len(true_steps[name]):
            calls = labels.count(len(steps[name]), "time")
            yield Fault(
                "value",
                f"It calls `{name}.step()` {calls}, where {len(true_steps[name])} was expected.",
            )
    done = dict.fromkeys(names, 0)
    for true in expected.updates:
        number = done[true.optimizer]
        done[true.optimizer] += 1
        yours = steps[true.optimizer][number]
        count = len(true_steps[true.optimizer])
        when = f" at step {number + 1} of {count}" if count > 1 else ""
        when += f" (`{true.optimizer}`)" if len(names) > 1 else ""
        previous = steps[true.optimizer][number - 1] if number else None
        if previous and _not_cleared(yours, true, previous):
            advice = Text("Gradients add up until `zero_grad()` clears them.")
            yield Fault(
                "gradient", f"The gradient{when} still has the last step's added to it.", [advice]
            )
        yield from _gradients(seen, yours.gradients, true.gradients, when)
        for name, weight in true.weights.items():
            if not close(yours.weights.get(name), weight):
                yield Fault(
                    "value",
                    f"The gradients are right{when}, but `{name}` then has the wrong values.",
                )


def _not_cleared(yours: Update, true: Update, previous: Update) -> bool:
    def matches(name: str) -> bool:
        now, before = true.gradients[name], previous.gradients.get(name)
        if now and before and len(now.values) == len(before.values):
            now = Array(now.shape, now.dtype, tuple(map(float.__add__, now.values, before.values)))
        return close(yours.gradients.get(name), now)

    wrong = any(not close(yours.gradients.get(name), each) for name, each in true.gradients.items())
    return wrong and all(map(matches, true.gradients))


def _final_state(seen: Observation, expected: Observation) -> Iterator[Fault]:
    """What the contract has the answer update must end up as the reference leaves it."""
    trained = {name for update in expected.updates for name in update.weights}
    for name, true in expected.changes.items():
        yours = seen.changes.get(name)
        if name in trained and yours and yours.value and not yours.value.attached:
            yield Fault("no-gradient", f"It leaves `{name}` frozen, so it would never train again.")
        if yours is None:
            yield Fault("value", f"It should update `{name}`, and leaves it as it was.")
        elif yours.value and true.value and not close(yours.value, true.value):
            yield _wrong_values(
                f"Afterwards `{name}` has the wrong values", yours.value, true.value, seen
            )


def _gradients(seen: Observation, yours: Gradients, true: Gradients, when: str) -> Iterator[Fault]:
    errors = {name: closeness.error(yours.get(name), each) for name, each in true.items()}
    wrong = [name for name, error in errors.items() if error > closeness.TOLERANCE]
    if not wrong:
        return
    missing = [name for name in wrong if closeness.is_zero(yours.get(name))]
    rows = [[f"`{name}`", _how_wrong(yours.get(name), true[name], errors[name])] for name in true]
    rows.sort(key=lambda row: row[1] == "right")
    table = [Table(["gradient of", "yours is"], rows[:14])] if len(rows) > 1 else []
    if missing:
        title = f"No gradient reaches {_listed(missing)}{when}, so nothing there would train."
        yield Fault("no-gradient", title, [*table, *_causes(seen)])
    pairs = {
        name: (mine.values, right.values)
        for name in sorted(wrong, key=lambda name: -errors[name])
        if (mine := yours.get(name)) and (right := true[name]) and math.isfinite(errors[name])
    }
    plot = [plots.gradients(dict(list(pairs.items())[:2]))] if pairs else []
    only = f": it is {rows[0][1]}" if len(rows) == 1 else ""
    title = f"It runs, but the gradient of {_listed(wrong)} is wrong{when}{only}."
    yield Fault("gradient", title, [*table, *plot, *_causes(seen)])


def _how_wrong(yours: Array | None, true: Array | None, error: float) -> str:
    if error <= closeness.TOLERANCE:
        return "right"
    if yours is None or closeness.is_zero(yours):
        return "missing" if yours is None else "all zeros"
    if true is None or closeness.is_zero(true):
        return "present, where there should be none"
    if k := closeness.factor(yours, true):
        return f"{k:.3g} times the true one"
    return (
        closeness.percent(error)
        if math.isinf(error)
        else f"off by up to {closeness.percent(error)}"
    )


def _listed(names: Sequence[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > 3:
        return f"{quoted[0]}, {quoted[1]} and {len(quoted) - 2} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), quoted[-1]]))


def _causes(seen: Observation) -> list[Block]:
    if seen.findings:
        return [Text(seen.findings[0].title), *_explained(seen.findings[0], seen)]
    blocks: list[Block] = []
    for how in dict.fromkeys(cut.how for cut in seen.cuts[:3]):
        lines = {
            (c.place.file, c.place.line): c.place for c in seen.cuts[:3] if c.how == how and c.place
        }
        blocks += [Line("hidden" if how == "write" else "cut", place) for place in lines.values()]
        blocks.append(Text(_CUTS.get(how, "")))
    drawn = seen.graph and any(step.cuts for step in seen.graph.steps)
    return [*blocks, *(_graph(seen) if drawn else [])]


def alike(one: Observation, other: Observation) -> bool:
    """Whether two answers did the same thing, however each is spelled."""

    def arrays(seen: Observation) -> list[Array | None]:
        steps = [each for update in seen.updates for each in update.gradients.values()]
        return [*seen.results, *(steps or seen.gradients.values())]

    def outline(seen: Observation) -> object:
        faults = [finding.kind for finding in seen.findings[:1]]
        return seen.error, faults, len(arrays(seen)), set(seen.changes), seen.saved_bytes

    return outline(one) == outline(other) and all(map(close, arrays(one), arrays(other)))
