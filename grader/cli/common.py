"""Options and output that the subcommands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import Console

from grader._terminal import printable_on

if TYPE_CHECKING:
    from grader.drawing.cards import Card

PATH = click.Path(path_type=Path)
course_option = click.option(
    "--course", type=PATH, metavar="DIR", help="Use your own course instead of ours."
)
device_option = click.option(
    "--device", metavar="D", help="cpu or cuda. By default, a GPU if there is one."
)

_STYLES = {"good": "bold green", "bad": "bold red", "note": "bold blue"}


def say(text: str, style: str = "", error: bool = False) -> None:
    _write([(text, style)], error)


def say_card(card: "Card", error: bool = False, lead: str = "") -> None:
    title, _, rest = str(card).partition("\n")
    _write([(lead + title, _STYLES.get(card.tone, "")), *([(rest, "")] if rest else [])], error)


def _write(parts: list[tuple[str, str]], error: bool) -> None:
    """In one piece, as several ranks may share the terminal."""
    stream = sys.stderr if error else sys.stdout
    with Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True) as out:
        for text, style in parts:
            out.print(printable_on(stream, text), style=style or None)
