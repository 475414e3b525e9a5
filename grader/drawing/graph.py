"""The autograd graph, with its saved tensors and their versions."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import graphviz

from grader.drawing import dot, folding, labels, theme
from grader.drawing.picture import CannotDraw, Picture
from grader.explaining import cuts, locations, words
from grader.tracing.history import Occasion
from grader.tracing.places import Place
from grader.tracing.views import GraphView, NodeView

_PIXELS_PER_POINT = (theme.TEXT_PIXELS + 0.1) / dot.POINTS
_WIDTHS = ((42, 25), (34, 20), (28, 16))
_EMPTY = "There is no graph: nothing here requires a gradient."


class Graph(Picture):
    formats = (*Picture.formats, ".dot")

    def __init__(self, view: GraphView) -> None:
        self._view = view
        self._plan = folding.plan(view)

    @cached_property
    def _fitted(self) -> tuple[str, bytes | None]:
        """The source with the longest rows that fit a page, and its SVG if it can be drawn."""
        for widths in _WIDTHS:
            source = dot.source(self._view, self._plan, _EMPTY, widths)
            try:
                drawn = _lay_out(source, "svg")
            except CannotDraw:
                return source, None
            width = re.search(rb'width="(\d+)pt"', drawn)
            if width and int(width[1]) * _PIXELS_PER_POINT <= theme.PICTURE_PIXELS:
                break
        return source, drawn

    @property
    def dot(self) -> str:
        """The Graphviz source."""
        return self._fitted[0]

    @property
    def is_tall(self) -> bool:
        rows = (max(len(self._view.nodes[i].saved), 1) for i in self._plan.shown)
        return sum(rows) + len(self._plan.folds) > 7

    def _render(self, kind: str) -> bytes:
        if kind == "dot":
            return self.dot.encode()
        drawn = (kind == "svg" and self._fitted[1]) or _lay_out(self.dot, kind)
        if kind != "svg":
            return drawn
        drawn = re.sub(rb'(width|height)="(\d+)pt"', _in_pixels, drawn, count=2)
        # Graphviz measured the text in these two fonts; browsers get others of the same widths.
        svg = re.sub(r'(<text[^>]*font-family=")Courier[^"]*', rf"\1{theme.MONO}", drawn.decode())
        return re.sub(r'(<text[^>]*font-family=")Helvetica[^"]*', rf"\1{theme.SANS}", svg).encode()

    def __str__(self) -> str:
        view = self._view
        shown = set(self._plan.shown) if self._plan.folds else set(range(len(view.nodes)))
        parts = {i: list(_describe(view.nodes[i])) for i in shown}
        for i in shown & self._plan.beside:
            parts[i] = parts[i] if view.nodes[i].leaf_shape is not None else []
        for fold in self._plan.folds:
            folded = words.count(len(fold.members), "node")
            parts[fold.members[0]] = [f"... {folded} folded {fold.label}".rstrip()]
        lines = [line for i in sorted(parts) for line in parts[i]] or [_EMPTY]
        if view.occasion is Occasion.REFUSAL:
            lines.append(f"REFUSED at {_where(view.place)}")
        if self._plan.shown:
            lines.append(labels.moment(view, view.place.file if view.place else ""))
        if labels.has_unknowns(view):
            lines.append(labels.UNKNOWN)
        return "\n".join(lines)


def _describe(node: NodeView) -> Iterator[str]:
    if node.leaf_shape is not None:
        yield f"leaf: {node.name or 'leaf'} {words.shape(node.leaf_shape)}"
        return
    yield f"{node.name} at {_where(node.place)}"
    for cut in node.cuts:
        before = f", on the path to {', '.join(cut.leaves)}" if cut.leaves else ""
        yield f"    {cuts.NAMES[cut.kind]} at {_where(cut.place)}{before}"
    for saved in node.saved:
        what = f"{saved.role} {labels.tensor(saved)}"
        yield f"    keeps {what}: {labels.versions(saved)} {labels.verdict(saved)}".rstrip()
        for write in saved.writes:
            what = "found changed" if write.since else "written"
            yield f"        {what} at {_where(write.place)}"


def _in_pixels(size: re.Match[bytes]) -> bytes:
    return b'%s="%d"' % (size[1], math.ceil(int(size[2]) * _PIXELS_PER_POINT))


def _where(place: Place | None) -> str:
    return f"{locations.label(place)}: {place.source}" if place else "line ?"


def _lay_out(source: str, kind: str) -> bytes:
    if shutil.which("dot"):
        try:
            return graphviz.pipe("dot", kind, source.encode(), quiet=True)
        except (graphviz.CalledProcessError, OSError):
            pass  # A broken system Graphviz; the one in pygraphviz's wheel may still do.
    try:
        import pygraphviz
    except ImportError:
        raise CannotDraw("Drawing the graph needs Graphviz: pip install pygraphviz") from None
    with _no_stderr():
        return pygraphviz.AGraph(string=source).draw(format=kind, prog="dot")


@contextmanager
def _no_stderr() -> Iterator[None]:
    """The wheel's fontconfig grumbles about newer system files, and notebooks would show it."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
