"""The autograd graph, with its saved tensors and their versions."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import graphviz

from grader.drawing import dot, folding, labels, theme
from grader.drawing.picture import CannotDraw, Picture
from grader.tracing.places import Place
from grader.tracing.snapshot import Snapshot, Step

_PIXELS_PER_POINT = 1.2
_EMPTY = "There is no graph: nothing here requires a gradient."


class Graph(Picture):
    formats = (*Picture.formats, ".dot")

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._plan = folding.plan(snapshot)

    @cached_property
    def dot(self) -> str:
        """The Graphviz source."""
        return dot.source(self._snapshot, self._plan, _EMPTY)

    def _render(self, kind: str) -> bytes:
        if kind == "dot":
            return self.dot.encode()
        drawn = _lay_out(self.dot, kind)
        if kind != "svg":
            return drawn
        drawn = re.sub(rb'(width|height)="(\d+)pt"', _in_pixels, drawn, count=2)
        # Graphviz measured the text in these two fonts; browsers get others of the same widths.
        svg = re.sub(r'(<text[^>]*font-family=")Courier[^"]*', rf"\1{theme.MONO}", drawn.decode())
        return re.sub(r'(<text[^>]*font-family=")Helvetica[^"]*', rf"\1{theme.SANS}", svg).encode()

    def __str__(self) -> str:
        steps = self._snapshot.steps
        shown = set(self._plan.shown) if self._plan.folds else set(range(len(steps)))
        parts = {i: list(self._describe(steps[i])) for i in shown}
        for fold in self._plan.folds:
            folded = labels.count(len(fold.members), "node")
            parts[fold.members[0]] = [f"... {folded} folded {fold.label}".rstrip()]
        lines = [line for i in sorted(parts) for line in parts[i]] or [_EMPTY]
        if self._snapshot.refused:
            lines.append(f"REFUSED at {_where(self._snapshot.refused)}")
        if labels.has_unknowns(self._snapshot):
            lines.append(labels.UNKNOWN)
        return "\n".join(lines)

    def _describe(self, step: Step) -> Iterator[str]:
        if step.leaf_shape is not None:
            yield f"leaf: {labels.leaf(step)}"
            return
        yield f"{step.name} at {_where(step.place)}"
        for cut in step.cuts:
            yield f"    an input was CUT by {labels.CUTS[cut.how]} at {_where(cut.place)}"
        for kept in step.kept:
            name = self._snapshot.blocks[kept.block].name
            what = " ".join(filter(None, [kept.role, name, labels.shape(kept.shape)]))
            yield f"    keeps {what}: {labels.versions(kept)} {labels.verdict(kept)}".rstrip()
            for write in kept.writes:
                yield f"        written at {_where(write.place)}"


def _in_pixels(size: re.Match[bytes]) -> bytes:
    return b'%s="%d"' % (size[1], int(size[2]) * _PIXELS_PER_POINT)


def _where(place: Place | None) -> str:
    return f"{place.label}: {place.source}" if place else "line ?"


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
