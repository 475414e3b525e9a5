"""A snapshot as Graphviz source.

The picture is a listing in three columns, so that it is never wider than a page: backward nodes
in program order, with the leaves that each reads on its left and what it saved on its right.
"""

import math
from collections import defaultdict
from html import escape
from itertools import pairwise
from string import ascii_uppercase

import graphviz

from grader.drawing import labels, theme
from grader.drawing.folding import Fold, Plan, focus_of
from grader.drawing.picture import printable
from grader.tracing import places
from grader.tracing.places import Place
from grader.tracing.snapshot import Kept, Snapshot, Step

_SOURCE_WIDTH = 46
_SIDE_WIDTH = 126
_STACK = 4
_WRITERS = 3
_KINDS = {
    "leaf": ("leaf", theme.GREEN, theme.GREEN_FILL, 'style="rounded" border="1"'),
    "op": ("backward node", theme.INK, theme.PANEL, ""),
    "held": ("saved tensor (v = version)", theme.BLUE, theme.BLUE_FILL, 'border="1"'),
    "fault": ("overwritten", theme.RED, theme.RED_FILL, 'border="3"'),
    "freed": ("freed", theme.MUTED, theme.PAPER, 'style="dotted" border="1"'),
    "cut": ("gradient cut", theme.AMBER, theme.AMBER_FILL, 'style="dashed" border="1"'),
}


def _text(text: str, colour: str = theme.INK, size: int = 11, face: str = "Helvetica") -> str:
    # Graphviz expands \N and \G in labels, and misreads a lone ] or an empty font.
    safe = escape(printable(text, 100) or " ").replace("\\", "\\\\").replace("]", "&#93;")
    return f'<font face="{face}" point-size="{size}" color="{colour}">{safe}</font>'


def _bold(text: str, colour: str = theme.INK) -> str:
    return f"<b>{_text(text, colour)}</b>"


def _small(text: str, colour: str = theme.MUTED) -> str:
    return _text(text, colour, 10)


def _source(place: Place, width: int = _SOURCE_WIDTH) -> str:
    code, _, comment = place.source.partition("  # ")
    if code.count('"') % 2 or code.count("'") % 2:  # That was inside a string.
        code += f"  # {comment}" * bool(comment)
    return _text(printable(code, width), size=10, face="Courier")


def _row(left: str, right: str = "", span: int = 0) -> str:
    """With `span`, the row is that wide, which is what lines the boxes of a column up."""
    if span:
        cells = f'<td align="left" width="{span - 86}">{left}</td><td width="6"></td>'
        return f'<tr>{cells}<td align="right" width="80">{right}</td></tr>'
    if not right:
        return f'<tr><td align="left" colspan="3">{left}</td></tr>'
    return f'<tr><td align="left">{left}</td><td width="6"></td><td align="right">{right}</td></tr>'


def _table(rows: list[str], style: str = 'border="0"', padding: int = 1) -> str:
    spacing = f'cellborder="0" cellspacing="0" cellpadding="{padding}"'
    return f"<table {style} {spacing}>{''.join(rows)}</table>"


def _tail(name: str, width: int) -> str:
    """A dotted name keeps its end, which is what tells it from its neighbours."""
    if len(name) <= width:
        return name
    end = name[1 - width :]
    return "…" + (end.partition(".")[2] or end)


def _end(label: str) -> str:
    name = label.rpartition("/")[2]
    return name if len(name) <= 26 else "…" + name[-25:]


def _in_library(place: Place | None) -> Place | None:
    """In someone else's model every node has the same line of the user's, so show the model's."""
    inside = place and place.inside
    return inside if inside and places.owner(inside.file) is places.Owner.LIBRARY else None


class _Drawing:
    def __init__(self, snapshot: Snapshot, plan: Plan) -> None:
        self.snapshot, self.steps, self.plan = snapshot, snapshot.steps, plan
        self.focus = focus_of(snapshot)
        self.used: set[str] = set()
        self.blamed: set[object] = set()
        self.with_inputs: set[str] = set()
        self.with_writer: set[str] = set()
        self.dot = graphviz.Digraph(
            graph_attr={"bgcolor": theme.PAPER, "nodesep": "0.28", "ranksep": "0.2", "pad": "0.06"},
            node_attr={"shape": "plain", "fontname": "Helvetica", "fontsize": "11"},
            edge_attr={"color": theme.MUTED, "arrowsize": "0.6", "fontname": "Helvetica"},
        )
        lines = [place for i in plan.shown if (place := self.steps[i].place)]
        own = [place.file for place in lines if places.owner(place.file) is places.Owner.USER]
        self.main_file = own[-1] if own else ""
        lines = [_in_library(place) or place for place in lines]
        self.width = 6 * min(max([len(p.source) for p in lines] + [26]), _SOURCE_WIDTH) + 8
        self.sharing: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for i in plan.shown:
            for slot, kept in enumerate(self.kept(i)):
                self.sharing[kept.block].append((i, slot))
        shared = (block for block, ports in self.sharing.items() if len(ports) > 1)
        self.letters = dict(zip(shared, ascii_uppercase, strict=False))

    def kept(self, i: int) -> list[Kept]:
        """A faulty tensor goes last in its stack, next to the line that wrote to it."""
        kept = self.steps[i].kept
        room = _STACK if not self.plan.folds else 2 if i == self.focus else 1
        chosen = sorted(kept, key=lambda each: (not each.faulty, -math.prod(each.shape or ())))[
            :room
        ]
        return sorted((each for each in kept if each in chosen), key=lambda each: each.faulty)

    def where(self, place: Place | None) -> str:
        if place is None:
            return _small("line ?")
        short = place.file == self.main_file and not place.label.startswith("cell ")
        return _small(f"line {place.line}" if short else _end(place.label))

    def item(self, kind: str, rows: list[str], port: str = "") -> str:
        self.used.add(kind)
        _, colour, fill, style = _KINDS[kind]
        inner = f'<tr><td align="left" width="{_SIDE_WIDTH}">{_table(rows)}</td></tr>'
        box = _table([inner], f'{style} color="{colour}" bgcolor="{fill}"', padding=2)
        return f'<tr><td port="{port or "p"}">{box}</td></tr>'

    def stack(self, name: str, items: list[str], column: str) -> None:
        self.dot.node(name, f"<{_table(items)}>", group=column)

    def box(self, name: str, rows: list[str], column: str, **style: str) -> None:
        style = {"shape": "box", "margin": "0.07,0.03", "height": "0.2", **style}
        self.dot.node(name, f"<{_table(rows)}>", group=column, **style)

    def beside(self, *names: str) -> None:
        with self.dot.subgraph(graph_attr={"rank": "same"}) as row:
            for name in names:
                row.node(name)

    def leaf(self, step: Step) -> str:
        source = step if step.leaf_shape is not None else self.steps[step.inputs[0]]
        name = _text(_tail(source.name or "leaf", 24), theme.GREEN)
        rows = [_row(name, _small(labels.shape(source.leaf_shape)))]
        return self.item(
            "leaf", rows + ([] if source is step else [_row(_small(f"→ {step.name}"))])
        )

    def op(self, i: int) -> None:
        step, name = self.steps[i], f"n{i}"
        self.used.add("op")
        shown = _in_library(step.place) or step.place
        rows = [_row(_bold(printable(step.name, 34)), self.where(shown), self.width)]
        if step.place and shown:
            rows.append(_row(_source(shown)))
            if step.place.module:
                rows.append(_row(_small("in " + _tail(step.place.module, 50))))
        line, pen = (theme.INK, "2") if i == self.focus else (theme.RULE, "1")
        self.box(
            name,
            rows,
            "middle",
            style="filled,rounded",
            fillcolor=theme.PANEL,
            color=line,
            penwidth=pen,
        )
        self.inputs(i)
        if step.kept:
            self.saved(i)

    def inputs(self, i: int) -> None:
        step = self.steps[i]
        leaves = [self.steps[j] for j in dict.fromkeys(step.inputs) if j in self.plan.beside]
        items = [self.leaf(each) for each in leaves[:_STACK]]
        if len(leaves) > _STACK:
            items.append(f"<tr><td>{_small(f'and {len(leaves) - _STACK} more')}</td></tr>")
        for cut in step.cuts[:2]:
            rows = [_row(_bold(f"CUT by {labels.CUTS[cut.how]}", theme.AMBER))]
            rows += [_row(_source(cut.place, 30))] if cut.place else []
            items.append(self.item("cut", [*rows, _row(self.where(cut.place))]))
        if items:
            self.with_inputs.add(f"n{i}")
            self.stack(f"l{i}", items, "left")
            self.beside(f"l{i}", f"n{i}")
            style = {"color": theme.GREEN} if leaves else {"color": theme.AMBER, "arrowhead": "tee"}
            self.dot.edge(f"l{i}", f"n{i}", **style)

    def saved(self, i: int) -> None:
        shown = self.kept(i)
        items = [self.tensor(kept, f"p{slot}") for slot, kept in enumerate(shown)]
        if more := len(self.steps[i].kept) - len(shown):
            items.insert(0, f"<tr><td>{_small(f'{more} more not shown')}</td></tr>")
        self.stack(f"s{i}", items, "right")
        self.beside(f"n{i}", f"s{i}")
        colour = theme.RED if shown[-1].faulty else theme.BLUE
        self.dot.edge(f"n{i}", f"s{i}", color=colour, dir="none")

    def tensor(self, kept: Kept, port: str) -> str:
        kind = "fault" if kept.faulty else "freed" if kept.state == "freed" else "held"
        colour = _KINDS[kind][1]
        name = _tail(self.snapshot.blocks[kept.block].name, 26)
        what = kept.role + ("" if kept.shape is None else f" {labels.shape(kept.shape)}")
        letter = self.letters.get(kept.block)
        group = _small(f"memory {letter}", theme.BLUE) if letter else ""
        rows = [_row(_bold(labels.verdict(kept), colour))] if kept.faulty else []
        rows += [_row(_text(name, colour))] if name else []
        versions = labels.versions(kept)
        rows.append(_row(_text(what), group))
        rows.append(_row(_bold(versions, colour) if kept.faulty else _small(versions)))
        return self.item(kind, rows, port)

    def blame(self, i: int) -> list[str]:
        """Boxes for the lines that spoilt step i's tensors. Each line gets one box in all."""
        step = self.steps[i]
        faulty = [kept for kept in step.kept if kept.faulty]
        written = [write.place for kept in faulty for write in kept.writes] or [None] * bool(faulty)
        culprits = [("WRITTEN HERE" if place else "WRITTEN", place) for place in written]
        if i == self.focus and step.freed_by and not faulty:
            culprits = [("FREED HERE", step.freed_by.place)]
        rows = []
        for title, place in culprits:
            key = place and (place.file, place.line)
            if key not in self.blamed and len(self.blamed) < _WRITERS:
                self.blamed.add(key)
                rows.append(_row(_bold(title, theme.RED), self.where(place)))
                rows += [_row(_source(place, 34))] if place else []
                if inside := _in_library(place):
                    rows.append(_row(_small("via " + printable(inside.source, 36))))
                rows += (
                    [_row(_small("in " + _tail(place.module, 36)))]
                    if place and place.module
                    else []
                )
        return rows

    def fold(self, name: str, fold: Fold) -> None:
        inside = [self.steps[i] for i in fold.members]
        title = _tail(fold.label, 50) or labels.lines_of(inside)
        summary = _small(labels.count(len(inside), "node") + " folded")
        rows = [_row(_text(title or "…"), summary, self.width)]
        if faults := sum(kept.faulty for step in inside for kept in step.kept):
            rows.append(_row(_small(f"{faults:,} more overwritten in here", theme.RED)))
        if any(step.cuts for step in inside):
            rows.append(_row(_small("a gradient is cut in here", theme.AMBER)))
        self.box(name, rows, "middle", shape="box3d", color=theme.RULE, margin="0.07,0.07")

    def listing(self) -> None:
        name = {i: f"n{i}" for i in self.plan.shown}
        for i in self.plan.shown:
            self.op(i)
        for number, fold in enumerate(self.plan.folds):
            name |= dict.fromkeys(fold.members, f"f{number}")
            self.fold(f"f{number}", fold)
        order = list(dict.fromkeys(name[i] for i in sorted(name)))
        arrows = self.arrows(name)
        gaps = self.writers(order)
        for upper, lower in pairwise(order):
            style = "solid" if (upper, lower) in arrows else "invis"
            self.dot.edge(upper, lower, style=style, weight="100", minlen=str(1 + (upper in gaps)))
        for upper, lower in sorted(arrows - set(pairwise(order))):
            self.dot.edge(upper, lower, weight="0")
        # Without an edge from above, dot may put a leaf on the wrong side of its node.
        for upper, lower in pairwise(order):
            if lower in self.with_inputs:
                self.dot.edge(upper, "l" + lower[1:], style="invis", weight="0")
        self.same_memory(order)
        if self.snapshot.refused:
            self.refusal(self.snapshot.refused, order)

    def same_memory(self, order: list[str]) -> None:
        """Join close neighbours. Further apart, or round a writer's box, the letter must do."""
        for block in self.letters:
            for (i, upper), (j, lower) in pairwise(self.sharing[block]):
                between = order[order.index(f"n{i}") : order.index(f"n{j}")]
                if 0 < len(between) <= 2 and not self.with_writer & set(between):
                    style = {"color": theme.BLUE, "dir": "none", "constraint": "false"}
                    self.dot.edge(f"s{i}:p{upper}:e", f"s{j}:p{lower}:e", **style)

    def arrows(self, name: dict[int, str]) -> set[tuple[str, str]]:
        sources: dict[str, set[str]] = defaultdict(set)
        for i in sorted(name):
            sources[name[i]] |= {name[j] for j in self.steps[i].inputs if j in name} - {name[i]}
        above: dict[str, set[str]] = defaultdict(set)
        arrows = set()
        for target, direct in sources.items():
            implied = set().union(*(above[source] for source in direct))
            above[target] = implied | direct
            # Past a fold, a skip connection says nothing that the chain does not.
            arrows |= {
                (s, target) for s in direct if s not in implied or "f" not in s[0] + target[0]
            }
        return arrows

    def writers(self, order: list[str]) -> set[str]:
        """Hang each writing line beneath its tensor. Return the rows that need a gap below."""
        gaps = set()
        following = dict(pairwise(order))
        for i in sorted(self.plan.shown, key=lambda i: (i != self.focus, -i)):
            if rows := self.blame(i):
                self.with_writer.add(f"n{i}")
                self.box(f"w{i}", rows, "right", color=theme.RED, penwidth="1.5")
                target = f"s{i}" if self.steps[i].kept else f"n{i}"
                self.dot.edge(
                    target, f"w{i}", dir="back", color=theme.RED, penwidth="2", weight="50"
                )
                below = following.get(f"n{i}", "")
                if below[:1] == "n" and self.steps[int(below[1:])].kept:
                    gaps.add(f"n{i}")
                elif below:
                    self.beside(below, f"w{i}")
                    self.dot.edge(below, f"w{i}", style="invis")
        return gaps

    def refusal(self, place: Place, order: list[str]) -> None:
        rows = [
            _row(_bold("REFUSED HERE", theme.RED), self.where(place), self.width),
            _row(_source(place)),
        ]
        self.box("refused", rows, "middle", color=theme.RED, penwidth="2")
        if order:
            self.dot.edge(order[-1], "refused", style="invis", weight="100")

    def legend(self) -> None:
        keys = "".join(
            f'<td border="1" color="{theme.RULE}" bgcolor="{fill}">{_text(text, colour, 9)}</td>'
            for kind, (text, colour, fill, _) in _KINDS.items()
            if kind in self.used
        )
        if not self.used - {"op"} and not labels.has_unknowns(self.snapshot):
            return
        notes = ["Forward runs down the arrows, and backward runs up."]
        notes[0] += " One letter marks one memory." if self.letters else ""
        notes += [labels.UNKNOWN] if labels.has_unknowns(self.snapshot) else []
        strip = f'<table border="0" cellspacing="4" cellpadding="2"><tr>{keys}</tr></table>'
        cells = [strip, *(_text(note, theme.MUTED, 9) for note in notes)]
        rows = ['<tr><td height="8"></td></tr>', *(f"<tr><td>{cell}</td></tr>" for cell in cells)]
        self.dot.attr(label=f"<{_table(rows)}>", labelloc="b")


def source(snapshot: Snapshot, plan: Plan, empty: str) -> str:
    drawing = _Drawing(snapshot, plan)
    drawing.listing()
    if not plan.shown and not snapshot.refused:
        lone = [drawing.leaf(step) for step in snapshot.steps[:_STACK]]
        drawing.stack("lone", lone or [f"<tr><td>{_text(empty)}</td></tr>"], "middle")
    drawing.legend()
    return drawing.dot.source
