"""The player: one self-contained output that steps through a trace."""

import json
import linecache
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from html import escape
from importlib import resources

from grader.drawing import labels, theme
from grader.drawing.graph import Graph
from grader.drawing.picture import Picture, printable
from grader.drawing.scenes import Scene, Scenes
from grader.drawing.storyboard import Row, RowKind, Storyboard
from grader.explaining import locations
from grader.explaining.words import count
from grader.tracing import internals
from grader.tracing.findings import Finding
from grader.tracing.history import History
from grader.tracing.places import Place
from grader.tracing.views import graph_at

_CONTEXT_LINES = 3
_WHOLE_FILE = 16
_TEXT = 400


@cache
def _assets() -> tuple[str, str]:
    css, script = (
        resources.files(__package__).joinpath(f"player.{kind}").read_text(encoding="utf-8")
        for kind in ("css", "js")
    )
    fonts = css.replace("$MONO", theme.MONO)
    return theme.themed_css(fonts), script


class Player(Picture):
    """As an image, or where scripts do not run, it is the still graph."""

    def __init__(self, history: History, finding: Finding | None = None) -> None:
        self._still, self._board = Graph(graph_at(history)), Storyboard(history)
        self._words = Scenes(self._board, finding)
        with internals.plain_tensors():
            self._scenes = self._words.all()
        self._code = list(_code(self._scenes))  # Now, as the files may be edited later.

    def _render(self, kind: str) -> bytes:
        return self._still._render(kind)

    def _body(self) -> str:
        if not self._scenes:
            return self._still._body()
        (css, script), content = _assets(), escape(json.dumps(self._content, separators=(",", ":")))
        return (
            f'<div class="clinic-player" data-player="{content}"><style>{css}</style>'
            f'<div class="still">{self._still._body()}</div></div><script>{script}</script>'
        )

    @cached_property
    def _content(self) -> dict[str, object]:
        rows = self._board.rows
        boxes = {save: number for number, save in enumerate(s for row in rows for s in row.saves)}
        lines = {(file, line): at for at, (file, line, _) in enumerate(self._code)}
        steps = [
            {
                "kind": scene.kind,
                "says": printable(scene.sentence, _TEXT),
                "line": lines.get((scene.place.file, scene.place.line)) if scene.place else None,
                "rows": [rows.index(row) for row in scene.rows],
                "tiles": [t._replace(title=printable(t.title, 80))._asdict() for t in scene.tiles],
                "boxes": [
                    (boxes[save], *box) for save, box in scene.boxes.items() if save in boxes
                ],
                "jump": scene.jump,
            }
            for scene in self._scenes
        ]
        code = [(line, text) for _, line, text in self._code]
        return {"code": code, "rows": list(map(self._row, rows)), "steps": steps}

    def _row(self, row: Row) -> dict[str, object]:
        board, nodes = self._board, [self._board.history.nodes[n] for n in row.nodes]
        if row.kind is RowKind.LEAVES:
            title, where = ", ".join(node.name or "a leaf" for node in nodes[:3]), "leaf"
        elif row.kind is RowKind.FOLD:
            title, where = f"{count(len(nodes), 'node')} folded", labels.lines_of(nodes)
        else:
            title, where = (
                nodes[0].name,
                self._words.line(nodes[0].place) if nodes[0].place else "?",
            )
        sources = (board.row_of.get(each) for node in row.nodes for each in board.inputs(node))
        return {
            "kind": row.kind,
            "title": printable(title, 80),
            "where": printable(where, 40),
            "from": sorted(
                {board.rows.index(each) for each in sources if each and each is not row}
            ),
            "boxes": [printable(self._words.name(s).replace("`", ""), 60) for s in row.saves],
        }

    def __str__(self) -> str:
        lines = []
        for number, scene in enumerate(self._scenes, 1):
            lines += [f"{number}. {scene.sentence}", *(f"     {each}" for each in scene.tiles)]
        return "\n".join(lines) or str(self._still)


def _code(scenes: Sequence[Scene]) -> Iterator[tuple[str, int, str]]:
    """The lines around those that the steps are about. Line 0 is a heading or a gap."""
    files: dict[str, list[Place]] = {}
    for place in filter(None, (scene.place for scene in scenes)):
        files.setdefault(place.file, []).append(place)
    for file, found in files.items():
        texts = dict(enumerate(linecache.getlines(file), 1))
        reach = _WHOLE_FILE if len(texts) <= _WHOLE_FILE else _CONTEXT_LINES
        near = {n for p in found for n in range(p.line - reach, p.line + reach + 1) if n in texts}
        yield file, 0, printable(locations.document(found[0]), 80)
        last = 0
        for line in sorted(near | {place.line for place in found}):
            if last and line > last + 1:
                yield file, 0, "⋮"
            own = next((place.source for place in found if place.line == line), "")
            yield file, line, printable(texts.get(line, own).rstrip().expandtabs(4), 160)
            last = line
