"""Text that is safe to print on any terminal."""

from typing import TextIO

_ASCII = str.maketrans({"✓": "+", "✗": "x", "…": "...", "→": "->", "²": "^2"})


def printable_on(stream: TextIO, text: str) -> str:
    """Without control codes, which a user's text could hold, or what the stream cannot encode."""
    text = "".join(char if char.isprintable() or char in "\n\t" else " " for char in text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_ASCII)
    return text.encode(encoding, "replace").decode(encoding)
