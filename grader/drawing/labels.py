"""The words on a graph, shared by its drawing and its text form."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import prod

from grader.explaining import locations
from grader.explaining.words import known, shape
from grader.tracing import places
from grader.tracing.facts import State
from grader.tracing.history import Node, Occasion
from grader.tracing.places import Owner, Place
from grader.tracing.views import GraphView, NodeView, SavedView

UNKNOWN = "? = not known without tracing. Put %%explain at the top of the cell."


def tensor(saved: SavedView) -> str:
    """By the user's name and shape, though the node may hold a transposed or flattened view."""
    variable = saved.variable
    if variable is None:
        return shape(saved.shape)
    is_part = saved.shape is not None and prod(saved.shape) < prod(variable.shape)
    return f"{'part of ' if is_part else ''}{variable.name} {shape(variable.shape)}"


def versions(saved: SavedView) -> str:
    if saved.state is State.FREED:
        return "freed by backward"
    if saved.state is State.NOT_READ:
        return "not read by this pass"
    return f"saved v{known(saved.saved_version)}, now v{known(saved.version)}"


def verdict(saved: SavedView) -> str:
    return {State.STALE: "STALE", State.CHANGED: "CHANGED, NO ERROR"}.get(saved.state, "")


def moment(view: GraphView, main_file: str) -> str:
    """The moment that the picture shows."""
    line = locations.brief(view.place, main_file) if view.place else ""
    if view.occasion is Occasion.BACKWARD:
        at = f" at {line}" if line.startswith("line ") else ""
        return f"The graph as backward{at} found it."
    if view.occasion is Occasion.REFUSAL:
        return "The graph when PyTorch refused the last line."
    return "The graph as it is now."


def main_place(found: Iterable[Place | None]) -> Place | None:
    """A place in the file or cell that most of a picture's lines are in."""
    own = [place for place in found if place and places.owner(place.file) is Owner.USER]
    files = Counter(place.file for place in reversed(own))
    return max(own, key=lambda place: files[place.file], default=None)


def lines_of(nodes: Sequence[NodeView | Node]) -> str:
    found = [node.place for node in nodes if node.place]
    lines = sorted({place.line for place in found})
    if len({place.file for place in found}) != 1 or places.owner(found[0].file) is Owner.COURSE:
        return ""
    return f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]} to {lines[-1]}"


def has_unknowns(view: GraphView) -> bool:
    return any(
        (node.leaf_shape is None and node.place is None)
        or any(saved.state is State.STALE and not saved.writes for saved in node.saved)
        for node in view.nodes
    )
