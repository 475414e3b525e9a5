"""Measure the slope of the loss by nudging its leaves each way. This uses no backward formula."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from grader.verifying.replay import Gradients, Replay, dot, wide
from grader.verifying.steps import Pass, Step, Wanted

_WIDE_STEPS = (1e-6, 1e-8, 1e-4)
_NARROW_STEPS = (1e-3, 1e-2, 1e-4)
_SMALL_GRADIENT = 1e-3


class Measured(NamedTuple):
    slope: float
    bend: float
    """The difference between the slopes on the two sides. At a kink it is large."""
    is_flat: bool
    """Whether the suspects that were tried gave the same results on both sides."""


class Ruler(NamedTuple):
    """One way to measure slopes."""

    replay: Replay
    step: float
    """The largest nudge to any one number."""

    def measure(self, direction: Gradients, tried: Collection[Step] = ()) -> Measured:
        largest = max((float(v.abs().max()) for v in direction.values() if v.numel()), default=0)
        if not largest:
            return Measured(0, 0, False)
        size = self.step / largest
        low, middle, high = (
            self.replay.run(
                {w: (side * v).to(self.replay.zeros(w).dtype) for w, v in direction.items()}, tried
            )
            for side in (-size, 0, size)
        )
        left, right = (
            float(b.objective - a.objective) / size for a, b in ((low, middle), (middle, high))
        )
        return Measured(
            (left + right) / 2, abs(right - left), all(map(torch.equal, low.tried, high.tried))
        )

    def along(self, gradients: Gradients) -> Gradients:
        """In float64, each tensor adds 1 to the slope, so that a small gradient counts as well."""
        return {w: wide(g) / size**2 for w, g, size in self._sizes(gradients)}

    def at_random(self, gradients: Gradients) -> Gradients:
        """This also reaches the numbers whose gradient is missing."""
        generator = torch.Generator().manual_seed(0)
        return {
            w: torch.randn(g.shape, generator=generator, dtype=wide(g).dtype).to(g.device) / size
            for w, g, size in self._sizes(gradients)
        }

    def _sizes(self, gradients: Gradients) -> Iterator[tuple[Wanted, Tensor, float]]:
        largest = max(map(norm, gradients.values()), default=0) or 1
        least = largest * (_SMALL_GRADIENT if self.replay.is_wide else 1)
        return ((w, g, max(norm(g), least)) for w, g in gradients.items())


def rulers(one: Pass, narrow: Replay) -> Iterator[Ruler]:
    """The most exact first."""
    if all(each.tensor.device.type != "mps" for each in one.wanted):  # It has no float64.
        replay = Replay(one, is_wide=True)
        yield from (Ruler(replay, step) for step in _WIDE_STEPS)
    yield from (Ruler(narrow, step) for step in _NARROW_STEPS)


def claimed(gradients: Gradients, direction: Gradients) -> float:
    """The slope that these gradients predict."""
    return sum(float(dot(gradients[w], v)) for w, v in direction.items())


def norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(wide(tensor.detach().to_dense().cpu())))
