"""What `fix` offers. Each patch is checked here by an oracle that shares no code with it."""

import runpy
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import grader
from grader.verifying import fix_words
from tests.programs import PROGRAMS, programs

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("verifying")]
# Copying on save does not reach these faults, so it is no oracle for them.
NO_ORACLE = ("activation_memory_meter", "checkpointed_block_residual", "handwritten_swish")


def learned(text, context):
    """The weights that a program leaves and, if it takes no step, their gradients."""
    Path("copy.py").write_bytes(text)
    with context:
        scope = runpy.run_path("copy.py", run_name="__main__")
    found = {}
    for name, value in scope.items():
        is_leaf = isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad
        own = (
            value.named_parameters()
            if isinstance(value, torch.nn.Module)
            else [("", value)] * is_leaf
        )
        for path, weight in own:
            found[name, path] = weight.detach(), None if b".step()" in text else weight.grad
    return found


def check_patch(outcome, path):
    (patched,) = outcome.proved.patch.sources.values()
    original = path.read_bytes()
    for word in (b".detach(", b".data", b"retain_graph"):
        assert patched.count(word) <= original.count(word)
    assert patched.count(b"#") == original.count(b"#") and len(outcome.proved.patch.edits) == 1
    found = learned(patched, trace := grader.trace())
    assert not trace.findings
    if path.stem not in NO_ORACLE:
        copying = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda each: each)
        torch.testing.assert_close(found, learned(original, copying))


@programs("raises")
def test_an_error_is_patched(run, path):
    check_patch(run("fix", path), path)


@programs("silent")
def test_a_silent_fault_is_patched(run, path):
    check_patch(run("fix", path), path)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("raises/two_tower_retrieval", "out_of_place"),
        ("raises/feedforward_with_dropout", "not_inplace"),
        ("raises/decoupled_weight_decay", "write_later"),
        ("raises/rnn_state_history", "copy_first"),
        ("hard/meta_inner_step_through_data", "out_of_place"),
    ],
)
def test_the_edit_is_the_one_a_reviewer_would_make(run, name, how):
    assert [edit.how for edit in run("fix", PROGRAMS / f"{name}.py").proved.patch.edits] == [how]


def test_a_step_between_two_passes_has_two_honest_fixes(run):
    outcome = run("fix", PROGRAMS / "raises" / "toy_gan_shared_scores.py")
    hows = [each.patch.edits[0].how for each in (outcome.proved, outcome.other)]
    assert hows == ["step_later", "forward_again"]
    text = str(fix_words.outcome_cards(outcome, lambda patch: patch.diff().decode(), False)[-1])
    assert "The loss of backward pass 2 goes from" in text


STREAM = """\
import torch
from torch import nn
class Agent:
    memory = None
cell, agent = nn.LSTMCell(2, 2), Agent()
def train():
    optimizer, state = torch.optim.SGD(cell.parameters(), lr=0.1), None
    for x in torch.randn(5, 1, 2):
        {forward}
        optimizer.zero_grad()
        (h - x).square().sum().backward(retain_graph=True)
        optimizer.step()
train()
"""


@pytest.mark.parametrize(
    ("program", "added"),
    [
        (
            PROGRAMS / "raises" / "streaming_recurrent_training.py",
            "model.state = model.state.detach()",
        ),
        (
            STREAM.format(forward="h, c = state = cell(x, state)"),
            "state = tuple(each.detach() for each in state)",
        ),
        (
            STREAM.format(forward="h, _ = agent.memory = cell(x, agent.memory)"),
            "agent.memory = tuple(each.detach() for each in agent.memory)",
        ),
    ],
    ids=["module", "aliases", "object"],
)
def test_for_a_carried_graph_the_other_fix_detaches_just_what_carries_it(run, program, added):
    outcome = run("fix", program)
    (text,) = outcome.other.patch.sources.values()
    assert [line.strip() for line in text.decode().splitlines() if "detach" in line] == [added]
    assert b"retain_graph" not in text
    learned(text, trace := grader.trace())
    assert not trace.findings
    card = str(fix_words.outcome_cards(outcome, lambda patch: patch.diff().decode(), False)[-1])
    assert "In backward pass 2, the gradient changes" in card


PRINTS_THE_ALIAS = """\
import torch
w = torch.ones(3, requires_grad=True)
y = w.exp()
loss, alias = y.sum(), y.detach()
alias *= 2
print(y.tolist())
loss.backward()
"""


def test_an_edit_that_changes_the_output_is_passed_over(run):
    outcome = run("fix", PRINTS_THE_ALIAS)
    assert "of its output goes from" in fix_words.why(outcome.failed[0])
    assert outcome.proved.patch.edits[0].how == "backward_earlier"


def test_an_edit_that_would_cut_the_gradient_is_passed_over(run):
    text = "import torch\nw = torch.ones(3, requires_grad=True)\ny = w.exp()\n"
    text += "with torch.no_grad():\n    y += 1\n(y * w).sum().backward()\n"
    outcome = run("fix", text)
    assert "the gradient changes" in fix_words.why(outcome.failed[0])
    assert torch.allclose(
        learned(*outcome.proved.patch.sources.values(), nullcontext())["w", ""][1],
        torch.tensor(2 * torch.e + 1),
    )


def test_where_nothing_is_proved_each_attempt_has_its_reason(run):
    outcome = run("fix", PROGRAMS / "hard" / "autocast_stale_weight_copy.py")
    text = "\n".join(map(str, fix_words.outcome_cards(outcome, str, False)))
    assert not outcome.proved and text.count("The fault remains") == len(outcome.failed) > 0
    assert "cache_enabled=False" in text


def test_a_library_is_never_edited(run):
    Path("site-packages").mkdir()
    Path("site-packages/kit.py").write_text("def shift(t):\n    t += 1\n    return t\n", "utf-8")
    text = "import sys, torch\nsys.path.append('site-packages')\nimport kit\n"
    text += "y = torch.ones(3, requires_grad=True).exp()\nkit.shift(y).sum().backward()\n"
    ((file, patched),) = run("fix", text).proved.patch.sources.items()
    assert Path(file).name == "train.py" and b"kit.shift(y.clone())" in patched
