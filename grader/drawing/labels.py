"""The words on a graph, shared by its drawing and its text form."""

from grader.tracing.snapshot import Kept, Snapshot, Step

CUTS = {
    "detach": "detach",
    "data": ".data",
    "no_grad": "no_grad",
    "copy": "a copy that has no graph",
    "number": "a Python number",
    "write": "a write that autograd never saw",
}
UNKNOWN = "? = not known without tracing: put %%explain atop the cell, or use grader.trace()"


def known(value: object) -> str:
    return "?" if value is None else str(value)


def shape(dimensions: tuple[int, ...] | None) -> str:
    return "[?]" if dimensions is None else str(list(dimensions))


def versions(kept: Kept) -> str:
    if kept.state == "freed":
        return "freed by backward"
    return f"saved v{known(kept.version)}, now v{known(kept.now)}"


def verdict(kept: Kept) -> str:
    return {"stale": "STALE", "silent": "CHANGED, NO ERROR"}.get(kept.state, "")


def leaf(step: Step) -> str:
    return f"{step.name or 'leaf'} {shape(step.leaf_shape)}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def lines_of(steps: list[Step]) -> str:
    places = [step.place for step in steps if step.place]
    lines = sorted({place.line for place in places})
    if len({place.file for place in places}) != 1:
        return ""
    return f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]} to {lines[-1]}"


def has_unknowns(snapshot: Snapshot) -> bool:
    return any(
        (step.leaf_shape is None and step.place is None)
        or any(kept.state == "stale" and not kept.writes for kept in step.kept)
        for step in snapshot.steps
    )
