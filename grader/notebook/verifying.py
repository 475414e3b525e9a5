"""`%%explain --verify` and `--fix`."""

import linecache
import re
from collections.abc import Iterator, Mapping
from importlib.util import decode_source
from typing import Any

from grader.drawing.cards import Card
from grader.errors import UnusableInput
from grader.explaining.words import capital
from grader.tracing import places
from grader.tracing.places import Owner, Place
from grader.verifying import cells, fix, fix_words, verify, words
from grader.verifying.patches import Patch
from grader.verifying.programs import Cell
from grader.verifying.runs import LOOK_UNTIL, PASSES, Plan
from grader.verifying.verify import Verdict

_GRADED = Card(
    "note",
    "This code belongs to an exercise, so `--verify` and `--fix` leave it to you. Run its check, "
    "or ask for a hint.",
)


def cards(
    shell: Any,
    file: str,
    code: str,
    wants_patch: bool,
    declared: list[str],
    starters: Mapping[str, str],
) -> list[Card]:
    """`starters` has the code of each graded exercise, by its name."""
    texts = {**_earlier_cells(), file: code}
    graded = {name for name, text in texts.items() if _defined_in(text) & starters.keys()}
    if file in graded or set(re.findall(r"\w+", code)) & starters.keys():
        return [_GRADED]
    try:
        sources = {name: text.encode() for name, text in texts.items()}
        cell = Cell(file, sources, cells.variables_of(code, shell.user_ns), frozenset(graded))
        plan = Plan(cell, PASSES, LOOK_UNTIL * wants_patch, declared=tuple(declared))
        outcome = cells.apart(fix.fix, plan) if wants_patch else None
        verdict = outcome.verdict if outcome else cells.apart(verify.verify, plan)
    except UnusableInput as error:
        return [Card("bad", capital(str(error)))]
    lines = list(_lines(verdict))
    is_given = any(p.file in graded or places.owner(p.file) is Owner.COURSE for p in lines)
    quoted = {place.source for place in lines}
    is_copied = len(quoted) > 1 and any(
        all(s in text for s in quoted) for text in starters.values()
    )
    if is_given or is_copied:
        return [_GRADED]
    return (
        fix_words.outcome_cards(outcome, _diff, True) if outcome else [words.verdict_card(verdict)]
    )


def _earlier_cells() -> dict[str, str]:
    """As Python: a magic's line becomes a comment."""
    files = [file for file in list(linecache.cache) if places.is_cell(file)]
    texts = ("".join(linecache.getlines(file)) for file in files)
    return {file: re.sub(r"\A%%", "#", text) for file, text in zip(files, texts, strict=True)}


def _defined_in(text: str) -> set[str]:
    return set(re.findall(r"^(?:def|class)\s+(\w+)", text, re.MULTILINE))


def _lines(verdict: Verdict) -> Iterator[Place]:
    for finding, _ in verdict.run.findings[:1]:
        yield from filter(None, (finding.saved, *finding.writes))
    if verdict.judgement and (culprit := verdict.judgement.culprit) and culprit.place:
        yield culprit.place


def _diff(patch: Patch) -> str:
    """A cell has no file name, and the card has already said which one it is."""
    lines = decode_source(patch.diff(dict.fromkeys(patch.sources, "cell"))).splitlines()
    shown = (line for line in lines if not line.startswith(("--- a/", "+++ b/", "\\")))
    return "\n".join("…" if line.startswith("@@") else line for line in shown).strip("…\n")
