"""A finding: one fault, its lines, and what to do about it."""

from dataclasses import dataclass
from typing import Literal

from grader.tracing.places import Place

Kind = Literal["stale", "silent", "freed", "refused"]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    saved: Place | None
    writes: tuple[Place, ...]
    title: str
    lines: tuple[tuple[str, Place], ...]
    """The lines to show, each with a caption such as "saved"."""
    notes: tuple[tuple[str, str], ...]
    """(heading, text) pairs: why, how, the fix, what is no fix."""
    error: str = ""
    """PyTorch's own message, if it raised about this fault."""

    @property
    def message(self) -> str:
        """All of it, as plain text."""
        parts = [self.title]
        parts += [line_text(caption, place) for caption, place in self.lines]
        parts += [f"{heading}: {text}" for heading, text in self.notes]
        return "\n".join(parts)

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for repeats of one fault."""
        places = (self.saved, *self.writes[:1])
        return (self.kind, *(place and (place.file, place.line) for place in places))

    def __str__(self) -> str:
        return self.message


def line_text(caption: str, place: Place) -> str:
    text = f"  {caption}: {place.label}{within(place)}\n      {place.source}".rstrip()
    if place.inside:
        text += f"\n      via {place.inside.label}: {place.inside.source}"
    return text


def within(place: Place) -> str:
    return f", in {place.module}" if place.module else ""
