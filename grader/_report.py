"""What a finished trace has to say, for `%%explain` and `grader explain`."""

from grader.drawing.cards import Block, Card, Text, finding_blocks
from grader.drawing.graph import Graph
from grader.drawing.labels import count
from grader.drawing.timeline import timeline, wants_timeline
from grader.tracing import session

SHOWN = 5


def cards(trace: session.Session, finished: bool = True, advice: bool = True) -> list[Card]:
    found = []
    for number, finding in enumerate(trace.findings[:SHOWN]):
        snapshot = session.snapshot_of(trace, number)
        pictures = [Graph(snapshot), *([timeline(snapshot)] if wants_timeline(snapshot) else [])]
        found.append(Card("bad", finding.title, finding_blocks(finding, *pictures, advice=advice)))
    if more := trace.findings[SHOWN:]:
        found.append(Card("bad", f"And {count(len(more), 'more finding')}. Fix these first."))
    unseen: list[Block] = [Text(each) for each in trace.blind_spots]
    if found:
        return found + ([Card("note", "Tracing did not see everything.", unseen)] if unseen else [])
    snapshot, passes = session.snapshot_of(trace), session.passes_of(trace)
    graph = [Graph(snapshot)] if snapshot.steps else []
    if unseen:
        return [
            Card(
                "note", "No fault was found, but tracing did not see everything.", [*unseen, *graph]
            )
        ]
    if not finished:
        return [Card("note", "That error is not about an in-place write or a freed graph.")]
    if not passes:
        return [Card("note", "No backward pass ran, so nothing was checked.", graph)]
    ran = "one backward pass" if passes == 1 else f"{passes:,} backward passes"
    return [Card("good", f"No fault found in {ran}: each saved tensor was as it was saved.", graph)]
