"""A box is marked exactly when backward reads a changed tensor, by an oracle that has no tracer."""

import sys
from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import grader
from grader.drawing.report import report
from grader.tracing import places
from tests.seeded import seeded

FILE = "boxes.py"
OPS = ["{a}.tanh()", "{a}.sin()", "{a} * {b}", "{a} + {b}", "{a}.sigmoid()", "{a}.clone()"]
WRITES = ["{a}.detach().add_(0.25)", "{a}.data.add_(0.25)", "{a}.add_(0.25)"]
BACKWARD = "{a}.sum().backward(retain_graph=True)"
steps = st.lists(
    st.tuples(
        st.sampled_from(OPS) | st.sampled_from([*WRITES, BACKWARD]),
        st.integers(0, 20),
        st.integers(0, 20),
    ),
    min_size=2,
    max_size=6,
)


def program(chosen, writes_after):
    """Short enough that no graph is folded."""
    lines, names = ["v0 = x.exp()"], ["v0"]
    for template, first, second in chosen:
        a, b = names[-1 - first % len(names)], names[second % len(names)]
        if template in OPS and len(names) < 3:
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {template.format(a=a, b=b)}")
        elif template not in OPS and (template != WRITES[2] or "v" not in "".join(lines[1:])):
            lines.append(template.format(a=a))
    lines.append(BACKWARD.format(a=names[-1]))
    return "\n".join(lines + [WRITES[0].format(a=name) for name in names[:writes_after]])


def run(text, context):
    places.register_source(FILE, text)
    with context:
        exec(compile(text, FILE, "exec"), {"x": torch.linspace(-1, 1, 3).requires_grad_()})


def program_line():
    frame = sys._getframe()
    while frame.f_code.co_filename != FILE:
        frame = frame.f_back
    return frame.f_lineno


def oracle(text):
    """For the first backward pass that reads a changed tensor, (saving line, mark) for each."""
    passes = {}

    def pack(tensor):
        return tensor.detach(), tensor._version, tensor.detach().clone(), program_line()

    def unpack(packed):
        tensor, version, values, line = packed
        if tensor._version != version or not torch.equal(tensor, values):
            mark = "STALE" if tensor._version != version else "CHANGED, NO ERROR"
            passes.setdefault(program_line(), []).append((line, mark))
        return tensor

    run(text, torch.autograd.graph.saved_tensors_hooks(pack, unpack))
    # PyTorch stops at the first stale tensor, and that finding is the one that is drawn.
    raising = [each for each in passes.values() if any(mark == "STALE" for _, mark in each)]
    return sorted(next(iter(raising or passes.values()), []))


def marks_in(picture):
    found, line = [], 0
    for text in str(picture).splitlines():
        if f" at {FILE}:" in text and not text.startswith(" "):
            line = int(text.partition(f"{FILE}:")[2].partition(":")[0])
        found += [(line, mark) for mark in ("STALE", "CHANGED, NO ERROR") if text.endswith(mark)]
    return sorted(found)


@seeded(400)
@given(steps, st.integers(0, 3))
def test_a_box_is_marked_exactly_when_backward_reads_a_changed_tensor(chosen, writes_after):
    text = program(chosen, writes_after)
    trace = grader.trace()
    with suppress(RuntimeError):
        run(text, trace)
    assert marks_in(trace.graph()) == oracle(text), text


def test_a_healthy_loop_that_retains_its_graph_is_drawn_as_backward_saw_it():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with grader.trace() as trace:
        for _ in range(2):
            loss = model(torch.ones(2, 3)).sum()
            loss.backward(retain_graph=True)
            optimizer.step()
    assert "STALE" in str(grader.draw(loss))  # Another backward pass would fail.
    assert "STALE" not in str(trace.graph())
    assert "model.1.weight [1, 3]: saved v2, now v2" in str(trace.graph())
    kinds = [line.split()[0] for line in str(trace.timeline()).splitlines()]
    assert kinds == ["save", "backward", "write"] * 2


def test_a_stale_branch_that_backward_does_not_run_is_not_marked():
    x, other = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    with grader.trace() as trace:
        side = other.exp()
        side += 1
        torch.autograd.grad((x + side).sum(), x)
    assert "STALE" not in str(trace.graph()) and "not read by this pass" in str(trace.graph())


@pytest.mark.parametrize(
    ("write", "words"),
    [("y += 1", "Backward will fail here"), ("y.data += 1", "will use the overwritten values")],
)
def test_a_forward_pass_alone_says_what_backward_will_do(write, words):
    text = f"with grader.trace() as trace:\n    y = x.exp()\n    {write}\n    other = x.sin()"
    places.register_source(FILE, text)
    scope = {"grader": grader, "x": torch.ones(2, requires_grad=True)}
    exec(compile(text, FILE, "exec"), scope)
    (card,) = report(scope["trace"])
    assert all(each in str(card) for each in (words, "y = x.exp()", write))
    assert scope["trace"].findings == []
