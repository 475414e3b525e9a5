"""The cheap log of a long run: which line made which nodes, and what memory those may hold.

The nodes get their records only if something then writes to that memory, or backward does
anything but free a graph that is all new. In a healthy loop, neither happens.
"""

import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from grader.tracing import internals, nodes
from grader.tracing.facts import BackwardCall
from grader.tracing.internals import Node
from grader.tracing.places import Place
from grader.tracing.records import Op

MAX_CALLS = 20_000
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
        self._calls = _Calls([], [])
        self._results: list[weakref.ref[Tensor]] = []
        self._spent: deque[_Calls] = deque(maxlen=_KEPT_PASSES)

    def __bool__(self) -> bool:
        return bool(self._results)

    def add(
        self, first_node: int, place: Place | None, held: Sequence[Tensor], made: Sequence[Tensor]
    ) -> bool:
        """False if the call must be recorded now, as NumPy may share memory that it holds."""
        for tensor in held:
            storage = internals.storage(tensor)
            if storage is None or tensor.is_sparse or len(self._results) > MAX_CALLS:
                return False
            if not storage.resizable() and not storage.is_shared():
                return False
            self.storages.add(id(storage))
        self._calls.starts.extend((first_node, internals.next_node_number()))
        self._calls.places.append(place)
        self._results += map(weakref.ref, made)
        return True

    def flush(self) -> list[Op]:
        """Record the nodes that are still alive."""
        results, self._results, self.storages = self._results, [], set()
        self._spent.append(self._calls)
        self._calls = _Calls([], [])
        roots = [tensor.grad_fn for ref in results if (tensor := ref()) is not None]
        return self.placed(nodes.adopt(roots, None))

    def placed(self, ops: list[Op]) -> list[Op]:
        """Give their lines to the nodes that were recorded late."""
        for op in ops if self._spent else ():
            for calls in reversed(self._spent) if op.place is None and not op.leaf else ():
                if place := calls.place_of(op.number):
                    op.place, op.freed_by = place, calls.freed_by
                    break
        return ops

    def is_all_behind(self, roots: Sequence[Any]) -> bool:
        """Whether the graph behind `roots` is all new, and holds every node that is still alive."""
        pending: list[Node] = [getattr(root, "grad_fn", None) for root in roots]
        if not self._results or None in pending:
            return False
        first, seen = self._calls.starts[0], set(pending)
        for node in pending:
            if internals.node_number(node) < first:
                return False
            for parent, _ in node.next_functions:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    pending.append(parent)
        return all(t.grad_fn in seen for ref in self._results if (t := ref()) is not None)

    def freed(self, by: BackwardCall) -> None:
        self._spent.append(self._calls._replace(freed_by=by))
        self._calls, self._results, self.storages = _Calls([], []), [], set()
