"""A checkpoint runs its code again in backward, so it needs whatever that code read from outside.

Autograd saves none of this and checks none of it.
"""

from collections.abc import Sequence

from torch import Tensor

from grader.tracing import records
from grader.tracing.facts import HeldBy
from grader.tracing.places import Place
from grader.tracing.records import Flows, Op, SavedTensor


class CheckpointRegion:
    """What one checkpointed region read, and which of its tensors each read went into."""

    def __init__(self, given: Sequence[Tensor] = ()) -> None:
        """`given` are the arguments that the checkpoint's own node saves."""
        self.reads: list[SavedTensor] = []
        self.flows = Flows()
        self.flows.spread(0, given)
        self.incoming = 0
        """The reads behind the arguments of the call that is running."""
        self._attached = 0

    def before(self, inputs: Sequence[Tensor], place: Place | None) -> list[SavedTensor]:
        """Return the new reads."""
        first = len(self.reads)
        for tensor in inputs:
            if (memory := records.memory_of(tensor)) not in self.flows:
                parts = records.describe("input", tensor, False, HeldBy.CHECKPOINT)
                self.flows[memory] = (1 << len(parts)) - 1 << len(self.reads)
                self.reads += parts
        for saved in self.reads[first:]:
            saved.place = place
        self.incoming = self.flows.of(inputs)
        return self.reads[first:]

    def after(self, made: Sequence[Tensor]) -> None:
        self.flows.spread(self.incoming, made)

    def among(self, sources: int) -> list[SavedTensor]:
        return [saved for n, saved in enumerate(self.reads) if sources >> n & 1] if sources else []

    def attach(self, sources: int, op: Op) -> None:
        """Give each read to the first op whose backward depends on it."""
        op.saved = [*op.saved, *self.among(sources & ~self._attached)]
        self._attached |= sources
