"""Carry the difference between the meant gradient and the real one down to the leaves.

The meant gradient is the one that backward would give if nothing that it reads had changed.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from grader.tracing import internals, records
from grader.tracing.facts import Harm, LeafError, Unmeasured
from grader.tracing.records import Op

ROUNDING = 1e-5
"""Two gradients are the same if no element differs by this share of the largest one."""
DOUBLE_ROUNDING = 1e-12
_LAST_DIGIT = dict.fromkeys((torch.float64, torch.complex128), DOUBLE_ROUNDING)

Grads = Sequence[Tensor | None]


def widened(tensor: Tensor) -> Tensor:
    tensor = tensor.detach() if tensor.layout is torch.strided else tensor.detach().to_dense()
    widest = torch.float32 if tensor.device.type == "mps" else torch.float64
    return tensor.to(torch.promote_types(tensor.dtype, widest))


def difference(meant: Tensor | None, actual: Tensor | None) -> Tensor | None:
    """meant - actual; None if that is only rounding."""
    if meant is None or actual is None:
        known = meant if meant is not None else actual
        if known is None:
            return None
        zeros = torch.zeros_like(known)
        return difference(known, zeros) if actual is None else difference(zeros, known)
    first, second = widened(meant), widened(actual)
    same = (first == second) | (first.isnan() & second.isnan())
    delta = torch.where(same, 0, first - second)
    is_double = meant.dtype in (torch.float64, torch.complex128)
    bound = _size(_finite(first), math.inf) * (DOUBLE_ROUNDING if is_double else ROUNDING)
    return None if _size(delta, math.inf) <= bound else delta


def are_same(first: Grads, second: Grads) -> bool:
    return all(difference(*pair) is None for pair in zip(first, second, strict=True))


def relative_error(meant: Tensor, actual: Tensor) -> float:
    delta = difference(meant, actual)
    return 0.0 if delta is None else _ratio(_size(delta), _size(_finite(widened(meant))))


def noise_in(grads: Iterable[Tensor]) -> float:
    """A change that is lost in the last digit of the largest of these gradients."""
    sizes = ((_size(_finite(widened(each))), each.dtype) for each in grads if type(each) is Tensor)
    return max((size * _LAST_DIGIT.get(dtype, 1e-7) for size, dtype in sizes), default=0)


def _finite(tensor: Tensor) -> Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _size(tensor: Tensor, order: float = 2) -> float:
    plain = internals.unwrapped(tensor)
    with internals.plain_tensors():
        return float(torch.linalg.vector_norm(plain, order)) if plain.numel() else 0.0


def _ratio(moved: float, meant: float) -> float:
    """A gradient that should be zero is measured against what it is instead."""
    return moved / (meant or moved) if math.isfinite(moved) else math.inf


class _Norms(NamedTuple):
    moved: float
    meant: float


class Deltas:
    """The differences of one backward pass."""

    def __init__(self) -> None:
        self.waiting: dict[Op, dict[int, Tensor]] = defaultdict(dict)
        """For each node that has yet to run, by the position of the gradient that it takes."""
        self.unknown: dict[Op, Unmeasured] = {}
        """Nodes behind which the difference is not known."""
        self._not_finite: list[Op] = []
        self._leaves: dict[Op, _Norms] = {}
        self.inside: dict[Op, list[Op]] = defaultdict(list)
        """For a reentrant checkpoint's node, the leaves that only its nested pass reaches."""

    def send(self, op: Op, position: int, delta: Tensor) -> None:
        if not math.isfinite(_size(delta)):
            self._not_finite.append(op)
        elif position in self.waiting[op]:
            self.waiting[op][position] = self.waiting[op][position] + delta
        else:
            self.waiting[op][position] = delta

    def meant(self, op: Op, grads: Grads) -> Grads:
        """The gradients that the node should have had. It is `grads` itself if it had them."""
        if not (deltas := self.waiting.pop(op, None)):
            return grads
        found = list(grads)
        for position, delta in deltas.items():
            actual = grads[position]
            found[position] = (
                delta if actual is None else (widened(actual) + delta).to(actual.dtype)
            )
        return found

    def arrive(self, leaf: Op, meant: Tensor | None, actual: Tensor | None) -> None:
        if (delta := difference(meant, actual)) is not None:
            size = 0.0 if meant is None else _size(_finite(widened(meant)))
            self._leaves[leaf] = _Norms(_size(delta), size)

    def arrive_inside(self, op: Op, leaf: Op, meant: Tensor | None, actual: Tensor | None) -> None:
        self.inside[op].append(leaf)
        self.arrive(leaf, meant, actual)

    def adopt(self, nested: "Deltas", inputs: Collection[Op]) -> None:
        """Take over the findings of a checkpoint's nested pass, but for its stand-in inputs."""
        self._leaves |= {op: each for op, each in nested._leaves.items() if op not in inputs}
        self._not_finite += nested._not_finite
        self.unknown |= nested.unknown

    def harm(self, sources: Iterable[Op], wanted: Collection[Op], noise: float) -> Harm | None:
        """To the leaves behind some nodes. None if no gradient moved by more than `noise`."""
        behind = records.behind(sources)
        behind |= {leaf: None for op in self.inside if op in behind for leaf in self.inside[op]}
        norms = {op: each for op, each in self._leaves.items() if op in behind}
        # A gradient that is zero but for rounding, as of a bias before batch norm, has not moved.
        floor = ROUNDING * max((n.moved for n in norms.values() if n.moved < math.inf), default=0)
        norms = {op: each for op, each in norms.items() if not each.moved <= max(floor, noise)}
        broken = _leaves_behind((op for op in self._not_finite if op in behind), wanted)
        norms |= dict.fromkeys(broken, _Norms(math.inf, 0))
        errors: dict[Op, float | None] = {
            op: _ratio(*each) for op, each in sorted(norms.items(), key=lambda p: -_ratio(*p[1]))
        }
        if unknown := [op for op in self.unknown if op in behind]:
            errors |= dict.fromkeys(_leaves_behind(unknown, wanted))
            return Harm(None, _named(errors), self.unknown[unknown[0]])
        if not norms:
            return None
        total = (math.hypot(*part) for part in zip(*norms.values(), strict=True))
        return Harm(_ratio(*total), _named(errors))


def unmeasured(op: Op, why: Unmeasured, forward_error: float | None = None) -> Harm:
    return Harm(None, _named(dict.fromkeys(_leaves_behind([op]))), why, forward_error)


def _leaves_behind(ops: Iterable[Op], wanted: Collection[Op] = ()) -> list[Op]:
    return [op for op in records.behind(ops) if op.leaf and (not wanted or op in wanted)]


def _named(errors: dict[Op, float | None]) -> tuple[LeafError, ...]:
    found = []
    for op, error in errors.items():
        variable = op.leaf[0].variable if op.leaf else None
        found.append(
            LeafError(variable.name if variable else "", op.leaf[1] if op.leaf else (), error)
        )
    return tuple(found)
