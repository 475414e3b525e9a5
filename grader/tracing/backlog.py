"""The cheap log of a long run: which line made which nodes, and what memory those may hold.

The nodes get their records only if something then writes to that memory, or backward does
anything but free a graph that is all new. In a healthy loop, neither happens.
"""

import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from grader.tracing import internals, nodes
from grader.tracing.facts import BackwardCall
from grader.tracing.internals import Node
from grader.tracing.places import Place
from grader.tracing.records import Op, SavedTensor

MAX_CALLS = 20_000
_MAX_SNAPSHOTS = 64
_KEPT_PASSES = 8


class _Calls(NamedTuple):
    starts: list[int]
    """The number of each call's first node, and then of the node after its last."""
    places: list[Place | None]
    freed_by: BackwardCall | None = None

    def place_of(self, number: int) -> Place | None:
        position = bisect_right(self.starts, number) - 1
        return self.places[position // 2] if position >= 0 and position % 2 == 0 else None


class Backlog:
    def __init__(self) -> None:
        self.is_open = False
        self.storages: set[int] = set()
        """The ids of those that the nodes may have saved."""
        self.snapshots: dict[int, list[SavedTensor]] = {}
        """By a node's number, what it saved of memory that NumPy shares."""
        self.results: list[weakref.ref[Tensor]] = []
        self._calls = _Calls([], [])
        self._spent: deque[_Calls] = deque(maxlen=_KEPT_PASSES)

    @property
    def is_full(self) -> bool:
        return len(self.results) > MAX_CALLS or len(self.snapshots) > _MAX_SNAPSHOTS

    def add(
        self, first_node: int, place: Place, held: Iterable[int], made: Sequence[Tensor]
    ) -> None:
        self.storages.update(held)
        starts, places, _ = self._calls
        starts += first_node, internals.next_node_number()
        places.append(place)
        self.results += map(weakref.ref, made)

    def add_snapshots(self, node: int, saves: list[SavedTensor]) -> None:
        if saves:
            self.snapshots[node] = saves

    def flush(self, before: int | None = None) -> list[Op]:
        """Record the nodes that are still alive.

        A call that has just written to a result has put its own nodes on top. `before` is the
        number of its first, so that they are left to it.
        """
        results, early = self.results, self.snapshots
        self._start_again(self._calls)
        roots = [tensor.grad_fn for ref in results if (tensor := ref()) is not None]
        made = self.placed(nodes.adopt(roots if before is None else _older(roots, before), None))
        for op in made if early else ():
            known = {(saved.slot, saved.memory): saved for saved in early.get(op.number, ())}
            op.saved = [known.get((saved.slot, saved.memory), saved) for saved in op.saved]
        return made

    def placed(self, ops: list[Op]) -> list[Op]:
        """Give their lines to the nodes that were recorded late."""
        for op in ops if self._spent else ():
            for calls in reversed(self._spent) if op.place is None and not op.leaf else ():
                if place := calls.place_of(op.number):
                    op.place, op.freed_by = place, calls.freed_by
                    break
        return ops

    def all_behind(self, roots: Sequence[Any]) -> list[Node]:
        """The graph behind `roots`, if it is all new and holds every node that is still alive."""
        graph: list[Node] = [getattr(root, "grad_fn", None) for root in roots]
        if not self.results or None in graph:
            return []
        seen = {None, *graph}
        for node in graph:
            for parent, _ in node.next_functions:
                if parent not in seen:
                    seen.add(parent)
                    graph.append(parent)
        seen.remove(None)
        if min(map(internals.node_number, graph)) < self._calls.starts[0]:
            return []
        for ref in self.results:
            if (tensor := ref()) is not None and tensor.grad_fn not in seen:
                return []
        return graph

    def freed(self, by: BackwardCall) -> None:
        self._start_again(_Calls(self._calls.starts, self._calls.places, by))

    def _start_again(self, spent: _Calls) -> None:
        self._spent.append(spent)
        self._calls, self.results, self.storages, self.snapshots = _Calls([], []), [], set(), {}


def _older(roots: list[Node], number: int) -> list[Node]:
    """The nearest nodes, at or behind `roots`, that were made before the one with this number."""
    found, pending, seen = [], list(roots), {None}
    for node in pending:
        if node not in seen:
            seen.add(node)
            if internals.node_number(node) < number:
                found.append(node)
            else:
                pending += [parent for parent, _ in node.next_functions]
    return found
