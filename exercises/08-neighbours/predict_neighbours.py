import torch
from torch import nn

from grader.authoring import Quiz


def one_entry_of_a_leaf() -> None:
    """Part of a leaf is still the leaf."""
    w = torch.ones(3, requires_grad=True)
    w[0] = 0


def loop_over_rows() -> None:
    """Looping over a tensor calls `unbind`, so the rows are views made together."""
    h = nn.Linear(2, 2)(torch.ones(3, 2))
    for row in h:
        row += 1
    h.sum().backward()


def loop_over_indices() -> None:
    """Each `h[i]` is a single view, which autograd can follow, and nobody saved `h`."""
    h = nn.Linear(2, 2)(torch.ones(3, 2))
    for i in range(3):
        h[i] += 1
    h.sum().backward()


def twice_with_nothing_saved() -> None:
    """This graph saved no tensors, so the first backward freed nothing. The gradient is simply
    added twice.
    """
    w = torch.ones(3, requires_grad=True)
    loss = (w + 1).sum()
    loss.backward()
    loss.backward()


EXERCISE = Quiz(
    "predict_neighbours",
    ask="Does each program run, or raise?",
    choices=["runs", "raises"],
    questions=[one_entry_of_a_leaf, loop_over_rows, loop_over_indices, twice_with_nothing_saved],
    hints=[
        "PyTorch refuses two kinds of write: to a leaf that requires a gradient, and to one of "
        "several views made together.",
        "A view of a leaf is the leaf's memory. And a `for` loop over a tensor gets all its rows "
        "from one call to `unbind`.",
        "Backward frees saved tensors, not nodes. What does adding a constant save?",
    ],
)
