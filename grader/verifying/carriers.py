"""Find the variables that carry a graph from one backward pass into the next."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor, nn

from grader.tracing import internals, names

_MOST_ITEMS = 8


class Carrier(NamedTuple):
    code: str
    """An expression for it, as the line that calls backward would write it."""
    holder: str = ""
    """`tuple` or `list`, if it is several tensors."""


class Carriers:
    def __init__(self) -> None:
        self._held: dict[int, list[Carrier]] = {}
        """By the number of their node, at the last pass."""
        self._first_new = 0

    def of_pass(self, roots: Sequence[Any], frames: Sequence[FrameType]) -> tuple[Carrier, ...]:
        """Those that held, at the pass before, a tensor which this pass's own nodes have read."""
        entered = self._entered(roots) if self._held else ()
        found = dict.fromkeys(each for number in entered for each in self._held.get(number, ()))
        self._held, self._first_new = {}, internals.next_node_number()
        for carrier, tensor in (pair for frame in frames[:1] for pair in _in_reach(frame)):
            with suppress(RuntimeError):  # Some views have no node once their base is written to.
                if node := tensor.grad_fn:
                    self._held.setdefault(internals.node_number(node), []).append(carrier)
        return tuple(found)

    def _entered(self, roots: Sequence[Any]) -> Iterator[int]:
        pending = [root.grad_fn for root in roots if getattr(root, "grad_fn", None)]
        seen = set(pending)
        for node in pending:
            if (number := internals.node_number(node)) < self._first_new:
                yield number
                continue
            parents = dict.fromkeys(p for p, _ in node.next_functions if p and p not in seen)
            pending += parents
            seen.update(parents)


def _in_reach(frame: FrameType) -> Iterator[tuple[Carrier, Tensor]]:
    for code, value in _attributes(names.variables(frame), frame.f_globals):
        if issubclass(type(value), Tensor):
            yield Carrier(code), value
        elif type(value) in (tuple, list) and len(value) <= _MOST_ITEMS:
            holder = Carrier(code, type(value).__name__)
            are_tensors = all(issubclass(type(each), Tensor) for each in value)
            yield from ((holder, each) for each in value if are_tensors)


def _attributes(own: dict[str, Any], shared: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A function cannot give a global a new tensor, but it can give one to a global's attribute."""
    yield from own.items()
    for name, value in (shared | own).items():
        if issubclass(type(value), nn.Module) and "_buffers" in vars(value):
            for path, layer in value.named_modules(prefix=name):
                owner = re.sub(r"\.(\d+)\b", r"[\1]", path)
                yield from ((f"{owner}.{k}", v) for k, v in (vars(layer) | layer._buffers).items())
        elif type(value).__module__ == shared.get("__name__") and hasattr(value, "__dict__"):
            yield from ((f"{name}.{key}", each) for key, each in vars(value).items())
