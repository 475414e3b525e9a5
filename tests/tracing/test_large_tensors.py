"""Large copies share one block of memory, and a plain trace keeps few of them for the player."""

from contextlib import suppress

import pytest
import torch

import grader
from grader.tracing import film, session
from grader.tracing.arena import LARGE_BYTES, Arena


def test_the_block_is_used_again_only_when_every_copy_has_gone():
    arena = Arena(8)
    first, second = arena.copy(b"abc"), arena.copy(b"def")
    assert arena.copy(b"ghi") is None
    del first
    assert arena.copy(b"ghi") is None
    assert bytes(second.view()) == b"def"
    assert second.equals(b"def") and not second.equals(b"abc") and not second.equals(b"deg")
    del second
    assert bytes(arena.copy(b"12345678").view()) == b"12345678"


@pytest.mark.parametrize("position", [0, LARGE_BYTES // 2, -1])
def test_one_changed_element_is_measured_while_other_passes_come_and_go(position):
    x = torch.linspace(0, 1, LARGE_BYTES + 1, dtype=torch.float64).requires_grad_()
    other = torch.ones(LARGE_BYTES, requires_grad=True)
    with grader.trace() as trace:
        y = x.exp()
        for _ in range(2):
            other.tanh().sum().backward()
        y.detach().numpy()[position] += 1
        y.sum().backward()
    (finding,) = trace.findings
    assert finding.gradient_error == pytest.approx(1 / float(x.detach().exp().norm()))


def deep(trace, write):
    """Its tensors fill the room of a plain trace before the last is made."""
    with suppress(RuntimeError), trace:
        h = torch.zeros(film.IN_CASE_BYTES // 16, requires_grad=True)
        for _ in range(6):
            h = h.cos()
        y = h.exp()
        meant = y.detach().clone()
        write(y)
        y.sum().backward()
    return session.history_of(trace), meant


@pytest.mark.parametrize("steps", [False, True])
def test_steps_keeps_the_numbers_that_a_plain_trace_has_no_room_for(steps):
    history, meant = deep(grader.trace(steps=steps), lambda _: None)
    results = {history.nodes[n].name: each.tensor() for n, each in history.film.results.items()}
    assert results["SumBackward0"] == meant.sum()
    assert ("ExpBackward0" in results) == steps
    assert torch.equal(results.get("ExpBackward0", meant), meant)


@pytest.mark.parametrize("write", [lambda y: y.add_(1), lambda y: y.data.add_(1)])
def test_the_numbers_of_a_fault_are_kept_when_there_is_no_room(write):
    history, meant = deep(grader.trace(), write)
    (fork,) = history.film.forks.values()
    assert torch.equal(fork.saved.tensor(), meant) and torch.equal(fork.found.tensor(), meant + 1)
    assert torch.equal(fork.from_saved[0].tensor(), meant)
    assert torch.equal(fork.from_found[0].tensor(), meant + 1)


@pytest.mark.parametrize("scale", [None, 3])
def test_the_gradient_shown_at_a_leaf_is_the_one_that_its_hook_left(scale):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    if scale:
        x.register_hook(lambda grad: grad * scale)
    with grader.trace() as trace:
        x.exp().sum().backward()
    history = session.history_of(trace)
    (flows,) = history.film.flows.values()
    (leaf,) = (flow for n, flow in flows.items() if history.nodes[n].leaf_shape)
    assert torch.equal(leaf.taken.tensor(), x.grad)
