"""Run one of PyTorch's own backward formulas again, on the values that it should have read."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from grader.tracing import harm, internals, regions
from grader.tracing.harm import Grads
from grader.tracing.internals import Node
from grader.tracing.reads import Change


class CannotReplay(Exception):
    pass


def run(node: Node, grads: Grads, changes: Sequence[Change] = ()) -> Grads:
    """The gradients that the node would pass on, with these changes undone for the moment."""
    # A tensor subclass may do anything in an op, such as wait for the other ranks.
    if not internals.can_replay(node) or any(type(g) is not Tensor for g in grads if g is not None):
        raise CannotReplay
    try:
        with ExitStack() as undo, torch.no_grad():
            for change in changes:
                undo.enter_context(_undone(change))
            found = node(*_fitted(node, grads))
            found = found if isinstance(found, tuple) else (found,)
            edges = zip(found, node.next_functions, strict=True)
            # A result may be a view of the memory that is about to be put back.
            return [
                None if grad is None or parent is None else _reduced(grad, parent, position).clone()
                for grad, (parent, position) in edges
            ]
    except (RuntimeError, TypeError, IndexError, ValueError) as error:
        raise CannotReplay from error


def culprits(node: Node, grads: Grads, changes: Sequence[Change]) -> list[Change]:
    """Those changes that make a difference to what the node passes on."""
    if not changes or harm.are_same(meant := run(node, grads, changes), now := run(node, grads)):
        return []

    def matters(change: Change) -> bool:
        others = [each for each in changes if each is not change]
        alone = not harm.are_same(run(node, grads, [change]), now)
        return alone or not harm.are_same(meant, run(node, grads, others))

    return list(changes) if len(changes) == 1 else list(filter(matters, changes))


def probe(node: Node, changes: Sequence[Change]) -> list[Change]:
    """The same for a node that has not run, with random gradients in the place of real ones."""
    generator = torch.Generator().manual_seed(0)
    device = changes[0].storage.device
    try:
        grads = [
            torch.randn(shape, generator=generator, device="cpu").to(device, dtype)
            for shape, dtype in internals.gradient_shapes(node)
        ]
        return culprits(node, grads, changes)
    except (CannotReplay, RuntimeError):
        return [each for each in changes if not all(saved.is_minor for saved, _ in each.blamed)]


@contextmanager
def _undone(change: Change) -> Iterator[None]:
    """Without the old values, any others still tell whether the formula reads this tensor."""
    storage, layout = change.storage, change.layout
    if storage.device.type == "cpu" and storage.is_shared():  # Another process would see it.
        raise CannotReplay
    with internals.plain_tensors():
        present = regions.view(storage, layout).clone()
        if change.old and change.has_old_values:
            regions.write(storage, layout, change.old.values())
        elif present.is_floating_point():
            regions.write(storage, layout, 0.75 - 0.5 * present.nan_to_num(0, 0, 0).flip(-1))
        else:
            raise CannotReplay
    try:
        yield
    finally:
        with internals.plain_tensors():
            regions.write(storage, layout, present)


def _fitted(node: Node, grads: Grads) -> Grads:
    expected = zip(grads, internals.gradient_shapes(node), strict=True)
    return [None if grad is None else grad.to(dtype) for grad, (_, dtype) in expected]


def _reduced(grad: Tensor, parent: Node, position: int) -> Tensor:
    """The engine sums a broadcast gradient down to its tensor's shape."""
    shape, dtype = internals.gradient_shapes(parent)[position]
    grad = grad if list(grad.shape) == list(shape) else grad.sum_to_size(shape)
    return (grad if dtype.is_complex or not grad.is_complex() else grad.real).to(dtype)
