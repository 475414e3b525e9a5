"""The timeline: each storage's version against program order, with saves, writes and backward."""

from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from grader.drawing import folding, labels, theme
from grader.drawing.picture import printable
from grader.drawing.plots import Plot
from grader.tracing.places import Place
from grader.tracing.snapshot import Snapshot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ROWS = 3
_COLUMNS = 9
_AGENTS = {"optimizer": "step", "fused": "fused step", "index": "[...] =", "rebind": ".data ="}
_EMPTY = "Nothing was saved for backward, so there is no timeline."


class _Event(NamedTuple):
    time: int
    kind: str
    place: Place | None
    what: str = ""
    block: int | None = None
    version: int | None = None
    state: str = ""


Column = list[_Event]


def wants_timeline(snapshot: Snapshot) -> bool:
    """After an optimizer's write the graph looks innocent, and the order of events tells more."""
    writes = (write for step in snapshot.steps for kept in step.kept for write in kept.writes)
    return any(write.manner in ("optimizer", "fused", "load_state_dict") for write in writes)


def timeline(snapshot: Snapshot) -> Plot:
    rows = _rows(snapshot)
    if not rows:
        return Plot(_EMPTY, (5, 0.5), lambda figure: _say(figure, _EMPTY))
    columns = _columns(snapshot, rows)

    def draw(figure: "Figure") -> None:
        width, height = figure.get_size_inches()
        figure.subplots_adjust(0.6 / width, 0.7 / height, 0.99, 1 - 0.3 / height, hspace=0.5)
        for axes, (block, title) in zip(
            figure.subplots(len(rows), squeeze=False)[:, 0], rows.items(), strict=True
        ):
            axes.set_title(printable(title, 70), loc="left", fontweight="bold")
            axes.set(xticks=[], xlim=(-0.5, len(columns) - 0.5), ylabel="version")
            _draw_row(axes, block, columns)
        captions = [_caption(column[0]) for column in columns]
        figure.axes[-1].set_xticks(range(len(columns)), captions, color=theme.INK)

    text = "\n".join(
        f"{event.kind} at {event.place.label if event.place else 'line ?'}"
        + ("" if event.block is None else f": {rows[event.block]}, {_version_text(event)}")
        for column in columns
        for event in column
    )
    return Plot(text, (max(5.5, 0.8 + 0.95 * len(columns)), 0.75 + 1.2 * len(rows)), draw)


def _say(figure: "Figure", text: str) -> None:
    figure.text(0.02, 0.4, text)


def _version_text(event: _Event) -> str:
    uncounted = event.kind == "write" and event.version is None
    return "not counted" if uncounted else f"version {labels.known(event.version)}"


def _rows(snapshot: Snapshot) -> dict[int, str]:
    """The storages worth a row, with titles: faulty ones; else written ones; else any."""
    focus = folding.focus_of(snapshot)
    found = [(i, kept) for i, step in enumerate(snapshot.steps) for kept in step.kept]
    start = min((kept.time for _, kept in found), default=0)
    written = {
        n for n, block in enumerate(snapshot.blocks) if any(w.time > start for w in block.writes)
    }
    chosen = (
        [pair for pair in found if pair[1].faulty]
        or [pair for pair in found if pair[1].block in written]
        or found
    )
    rows: dict[int, str] = {}
    for i, kept in sorted(chosen, key=lambda pair: pair[0] != focus):
        name = snapshot.blocks[kept.block].name or f"{kept.role} of {snapshot.steps[i].name}"
        if len(rows) < _ROWS:
            rows.setdefault(kept.block, name)
    return rows


def _columns(snapshot: Snapshot, rows: dict[int, str]) -> list[Column]:
    events = [
        _Event(
            k.time,
            "save",
            step.place,
            step.place.op if step.place else "",
            k.block,
            k.version,
            k.state,
        )
        for step in snapshot.steps
        for k in step.kept
        if k.block in rows
    ]
    start = min(event.time for event in events)
    for block in rows:
        blamed = [w for s in snapshot.steps for k in s.kept if k.block == block for w in k.writes]
        for write in dict.fromkeys([*snapshot.blocks[block].writes, *blamed]):
            what = _AGENTS.get(write.manner, write.place.op if write.place else "")
            events.append(_Event(write.time, "write", write.place, what, block, write.version))
    events += [_Event(each.time, "backward", each.place) for each in snapshot.passes]
    events = sorted((event for event in events if event.time >= start), key=lambda e: e.time)
    columns = [
        list(group)
        for _, group in groupby(
            events, lambda e: (e.kind, e.place and (e.place.file, e.place.line))
        )
    ]
    if len(columns) > _COLUMNS:
        faults = (
            n for n, c in enumerate(columns) if any(e.state in ("stale", "silent") for e in c)
        )
        first = min(max(faults, default=0), len(columns) - _COLUMNS)
        gap = [] if len(columns) - first == _COLUMNS else [[_Event(0, "…", None)]]
        columns = columns[first : first + 4] + gap + columns[4 + len(gap) - _COLUMNS :]
    return columns


def _caption(event: _Event) -> str:
    line = f"line {event.place.line}" if event.place else "" if event.kind == "…" else "line ?"
    return "\n".join(filter(None, [event.kind, printable(event.what, 12), line]))


def _draw_row(axes: "Axes", block: int, columns: list[Column]) -> None:
    own = [
        (x, event) for x, column in enumerate(columns) for event in column if event.block == block
    ]
    passes = [x for x, column in enumerate(columns) if column[0].kind == "backward"]
    for x in passes:
        axes.axvline(x, color=theme.MUTED, linestyle=":", linewidth=1.2)
    if not own:
        axes.set_yticks([])
        return
    level = own[0][1].version or 0
    xs, ys = [own[0][0] - 0.3], [level - (own[0][1].kind == "write" and level > 0)]
    fault = None
    for x, event in own:
        level = level if event.version is None else event.version
        xs.append(x)
        ys.append(level)
        if event.kind == "save":
            axes.plot(x, level, "o", color=theme.BLUE, markersize=8, zorder=3)
            fault = (x, level, event.state) if event.state in ("stale", "silent") else fault
        else:
            axes.plot(
                x, level, "X", color=theme.RED if fault else theme.MUTED, markersize=10, zorder=3
            )
    axes.step([*xs, len(columns) - 0.7], [*ys, level], where="post", color=theme.MUTED, lw=1.6)
    low, high = min(ys), max(max(ys), min(ys) + 1)
    ticks = sorted(set(ys)) if high - low < 4 else [low, high]
    axes.set(yticks=ticks, ylim=(low - 0.3 * (high - low), high + 0.3 * (high - low)))
    if fault:
        since, needed, state = fault
        end = passes[-1] if passes and passes[-1] > since else len(columns) - 1
        axes.plot([since, end], [needed, needed], color=theme.BLUE, linestyle="--", linewidth=1.2)
        axes.plot(end, needed, "o", color=theme.BLUE, markerfacecolor=theme.PAPER, markersize=8)
        words = f"needs version {needed}, finds {level}"
        if state == "silent":
            words = "values changed, and no check sees it"
        axes.set_title(words, loc="right", color=theme.RED, fontweight="bold")
