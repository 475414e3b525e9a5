"""Show a card at once, in a notebook or a terminal."""

import sys
from typing import Any

from grader._terminal import printable_on
from grader.drawing.cards import Card


def notebook_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def show(card: Card) -> None:
    if notebook_shell():
        from IPython.display import display

        display(card)
    else:
        print(printable_on(sys.stdout, str(card)))


class Displayed:
    """A card that has been shown, and so stays quiet as the last value of the same cell."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._cell = getattr(notebook_shell(), "execution_count", None)
        show(card)

    def _ipython_display_(self) -> None:
        if notebook_shell().execution_count != self._cell:
            show(self._card)

    def _repr_html_(self) -> str:
        return self._card._repr_html_()

    def __str__(self) -> str:
        return str(self._card)

    def __repr__(self) -> str:
        return f"<{self._card.title}>"
