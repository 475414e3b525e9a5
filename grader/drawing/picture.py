"""What all pictures and cards share: showing themselves, and saving."""

import os
import re
from functools import cached_property
from html import escape
from pathlib import Path

from grader.drawing import theme

_CSS = theme.DARK_CSS + theme.themed_css(
    f"""
.clinic{{font:14px/1.5 {theme.SANS};color:{theme.INK};background:{theme.PAPER};
 border:1px solid {theme.RULE};border-radius:6px;padding:10px 14px;margin:4px 0;max-width:940px;
 box-sizing:border-box;overflow-wrap:anywhere;text-align:left}}
.clinic.good{{border-left:6px solid {theme.GREEN}}}.clinic.good .title{{color:{theme.GREEN}}}
.clinic.bad{{border-left:6px solid {theme.RED}}}.clinic.bad .title{{color:{theme.RED}}}
.clinic.note{{border-left:6px solid {theme.BLUE}}}.clinic.note .title{{color:{theme.BLUE}}}
div.clinic .title{{font-weight:700;font-size:15px}}
div.clinic div.text{{margin:6px 0}}
div.clinic code,div.clinic pre{{font:13px/1.45 {theme.MONO};color:{theme.INK};
 background:{theme.PANEL};border-radius:3px;padding:1px 4px;white-space:pre-wrap;word-break:normal}}
div.clinic .title code{{color:inherit;background:none;font-size:14px;font-weight:700;padding:0}}
div.clinic pre{{padding:6px 10px;margin:6px 0}}
div.clinic .listing{{display:flex;margin:6px 0;background:{theme.PANEL};border-radius:3px}}
div.clinic .listing div{{font:13px/1.45 {theme.MONO};white-space:pre;padding:6px 0 6px 12px;
 overflow-x:auto}}
div.clinic .listing div:first-child{{flex:none;text-align:right;color:{theme.MUTED};
 user-select:none;-webkit-user-select:none}}
div.clinic .line{{display:flex;gap:10px;margin:4px 0;padding:5px 10px;border-radius:4px;
 background:{theme.BLUE_FILL}}}
div.clinic .line b{{flex:0 0 76px;color:{theme.BLUE};overflow-wrap:normal}}
div.clinic .line.write{{background:{theme.RED_FILL}}}div.clinic .line.write b{{color:{theme.RED}}}
div.clinic .line code{{background:none;padding:0}}
div.clinic .line>div{{flex:1}}
div.clinic .where{{color:{theme.MUTED};font-size:13px}}
div.clinic .line>.where{{max-width:38%;text-align:right}}
div.clinic table{{border-collapse:collapse;margin:6px 0;font-size:14px;table-layout:auto;
 color:{theme.INK};border:none}}
div.clinic table tr,div.clinic table tbody tr:nth-child(n){{background:none}}
div.clinic table th,div.clinic table td{{text-align:left;padding:3px 18px 3px 0;border:none;
 border-bottom:1px solid {theme.PANEL};vertical-align:top;max-width:none;overflow-wrap:normal}}
div.clinic table :is(th,td):not(:last-child){{white-space:nowrap}}
div.clinic table th{{color:{theme.MUTED};border-bottom:1px solid {theme.RULE}}}
div.clinic .figure{{overflow-x:auto;margin:6px 0}}
div.clinic .figure svg{{max-width:none}}
div.clinic a{{color:{theme.BLUE}}}
div.clinic summary{{cursor:pointer;color:{theme.BLUE};margin:6px 0;display:list-item}}
@media (max-width:560px){{div.clinic .line{{display:block}}div.clinic .line b{{display:block}}
 div.clinic .line>.where{{max-width:none;display:block;text-align:left}}
 div.clinic table :is(th,td):not(:last-child){{white-space:normal}}
 div.clinic table :is(th,td){{padding-right:8px}}div.clinic table.wordy th{{display:none}}
 div.clinic table.wordy tr{{display:flex;flex-wrap:wrap}}div.clinic table.wordy td{{border:none}}
 div.clinic table.wordy td:last-child{{width:100%;padding-bottom:12px}}}}
.clinic.bare{{border:none;padding:0}}
""".replace("\n", "")
)


class Shown:
    """Something that shows itself in a notebook, and prints as text anywhere else."""

    def _body(self) -> str:
        raise NotImplementedError

    def _tone(self) -> str:
        return ""

    def html(self) -> str:
        """Without its styles, for a page that has them."""
        # MathJax must leave a user's dollar signs alone.
        classes = f"clinic {self._tone()} tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}">{self._body()}</div>'

    def _repr_html_(self) -> str:
        return styled(self.html())

    def __repr__(self) -> str:
        return str(self)


def styled(html: str) -> str:
    """Each notebook output carries its own styles, as Colab puts each in a frame."""
    return f"<style>{_CSS}</style>{html}"


def page(title: str, *parts: str) -> str:
    """A web page that needs no other file."""
    body = "".join(parts)
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
        f'content="light dark"><title>{escape(title)}</title><style>{_CSS}{theme.SYSTEM_DARK_CSS}'
        f"body{{max-width:940px;margin:20px auto}}</style><body>{body}</body></html>\n"
    )


class CannotDraw(RuntimeError):
    """The program that lays pictures out is missing."""


class Picture(Shown):
    """A drawing. `str()` gives it as text."""

    formats: tuple[str, ...] = (".svg", ".png", ".pdf", ".html", ".txt")

    def _render(self, kind: str) -> bytes:
        raise NotImplementedError

    @cached_property
    def _svg(self) -> str:
        svg = self._render("svg").decode("utf-8")
        svg = re.sub(
            r"<!--.*?-->|<(metadata|title)>.*?</\1>", "", svg[svg.index("<svg") :], flags=re.S
        )
        label = escape(printable(str(self), 2000))
        return theme.themed_svg(svg).replace("<svg", f'<svg role="img" aria-label="{label}"', 1)

    def _body(self) -> str:
        try:
            return f'<div class="figure">{self._svg}</div>'
        except CannotDraw as error:
            return f"<pre>{escape(str(self))}\n\n{escape(str(error))}</pre>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture, in the format that the name ends with."""
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in self.formats:
            raise ValueError(f"Cannot save {path.name}: end it with {', '.join(self.formats)}.")
        if suffix == ".svg":
            start, _, rest = self._svg.partition(">")
            content = (
                f'{start} class="clinic"><style>{theme.SYSTEM_DARK_CSS}</style>{rest}'.encode()
            )
        elif suffix == ".html":
            content = page(path.stem, self.html()).encode()
        elif suffix == ".txt":
            content = f"{self}\n".encode()
        else:
            content = self._render(suffix[1:])
        path.write_bytes(content)


def printable(text: str, width: int) -> str:
    """One line of a user's text, cut to fit, without the characters that XML forbids."""
    text = "".join(char if char.isprintable() else " " for char in text[: width + 1])
    return text if len(text) <= width else text[: width - 1] + "…"
