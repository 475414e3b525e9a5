"""Follow tensors that have left the graph, so that a missing gradient can be given a line."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from grader.tracing import calls, internals, places
from grader.tracing.records import Cut


class _Mark(NamedTuple):
    tensor: "weakref.ref[Tensor]"
    cut: Cut | None
    alias: str
    """`data` or `detach`, while the tensor still shares the original's memory."""


class Cuts:
    def __init__(self) -> None:
        self._marks: dict[int, _Mark] = {}

    def follow(self, name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Cut | None:
        """Look at a call that made no node. Return the cut, if this call is one."""
        how = calls.CUTS.get(name, "")
        attached = name == "detach_" or any(tensor.requires_grad for tensor in inputs)
        marked = next((tensor for tensor in inputs if id(tensor) in self._marks), None)
        if not how and marked is not None:
            if not name.endswith("_like") and not name.startswith("new_"):
                self._inherit(marked, outputs)
            return None
        if not how and attached and not torch.is_grad_enabled():
            outputs = [t for t in outputs if t.is_floating_point() and not t.requires_grad]
            how = "no_grad" if outputs else ""
        if not how:
            return None
        cut = None
        if attached:
            place, agent = places.locate(name)
            cut = None if agent else Cut(place, how)
        earlier = self.cut_of(marked) if marked is not None else None
        alias = how if how in ("data", "detach") else ""
        if marked is not None and self.alias_of(marked) == "data" and alias:
            alias = "data"
        if cut or earlier or alias == "data":
            for output in outputs:
                self._mark(output, cut or earlier, alias)
        return cut

    def cut_of(self, tensor: Tensor) -> Cut | None:
        mark = self._marks.get(id(tensor))
        return mark.cut if mark else None

    def alias_of(self, tensor: Tensor) -> str:
        mark = self._marks.get(id(tensor))
        return mark.alias if mark else ""

    def entering(self, inputs: Sequence[Tensor]) -> tuple[Cut, ...]:
        """The cuts behind the inputs of a new node."""
        if not self._marks:
            return ()
        found = (
            self.cut_of(tensor)
            for tensor in inputs
            if id(tensor) in self._marks and internals.is_leaf(tensor)
        )
        return tuple(dict.fromkeys(cut for cut in found if cut))

    def clear(self) -> None:
        self._marks.clear()

    def _inherit(self, source: Tensor, outputs: Sequence[Tensor]) -> None:
        _, cut, alias = self._marks[id(source)]
        for output in outputs:
            if output is source:
                continue
            if alias and internals.storage(output) is internals.storage(source):
                self._mark(output, cut, alias)
            elif cut and output.is_floating_point() and not output.requires_grad:
                self._mark(output, cut, "")

    def _mark(self, tensor: Tensor, cut: Cut | None, alias: str) -> None:
        marks, key = self._marks, id(tensor)
        marks[key] = _Mark(weakref.ref(tensor, lambda _: marks.pop(key, None)), cut, alias)
