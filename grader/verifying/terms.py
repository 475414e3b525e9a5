"""Split a loss into the terms that were added up, and say which tensors each one trains."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grader.tracing import internals
from grader.tracing.internals import Node
from grader.verifying.runs import Term
from grader.verifying.tape import PLACE

MAX_TERMS = 16


def terms(roots: Sequence[Any], names: Mapping[int, str]) -> list[Term]:
    """In the order in which they were computed. `names` has the leaves, by their id."""
    nodes = filter(None, (getattr(root, "grad_fn", None) for root in roots))
    found = sorted({term for node in nodes for term in _summands(node)}, key=internals.node_number)
    return [
        Term(node.metadata.get(PLACE), tuple(_reaches(node, names)))
        for node in (found if len(found) <= MAX_TERMS else [])
    ]


def _parents(node: Node) -> list[Node]:
    return [parent for parent, _ in node.next_functions if parent is not None]


def _summands(root: Node) -> Iterator[Node]:
    """Only a scalar has a place. A sum that is scaled as a whole is still a sum."""
    pending, seen = [root], set()
    for node in pending:
        inner = node
        while inner.name().startswith(("MulBack", "DivBack", "NegBack")):
            if len(parents := _parents(inner)) != 1:
                break
            inner = parents[0]
        if inner.name().startswith(("AddBack", "SubBack")) and PLACE in inner.metadata:
            pending += [] if inner in seen else _parents(inner)
            seen.add(inner)
        else:
            yield node


def _reaches(root: Node, names: Mapping[int, str]) -> list[str]:
    pending, seen = [root], {root}
    for node in pending:
        pending += [parent for parent in dict.fromkeys(_parents(node)) if parent not in seen]
        seen.update(_parents(node))
    leaves = {id(node.variable) for node in pending if hasattr(node, "variable")}
    return [name for key, name in names.items() if key in leaves and name]
