import torch
from torch import nn

from grader.authoring import Quiz


def reuse_the_batch() -> None:
    """The layer saved `batch` for its weight's gradient, and the second batch has replaced the
    first.
    """
    layer, batch = nn.Linear(2, 1), torch.ones(4, 2)
    loss = layer(batch).sum()
    batch.copy_(torch.randn(4, 2))
    (loss + layer(batch).sum()).backward()


def running_total() -> None:
    """`total` is written three times, but addition never saves it."""
    layer, total = nn.Linear(2, 1), torch.zeros(())
    for _ in range(3):
        total += layer(torch.randn(4, 2)).tanh().sum()
    total.backward()


def rows_by_slice() -> None:
    """A slice is a view, and shares its counter with every other row."""
    layer, memory = nn.Linear(2, 1), torch.ones(4, 2)
    loss = layer(memory[:2]).sum()
    memory[3] = 0
    loss.backward()


def rows_by_list() -> None:
    """Indexing with a list copies the rows, so the layer saved a tensor of its own."""
    layer, memory = nn.Linear(2, 1), torch.ones(4, 2)
    loss = layer(memory[[0, 1]]).sum()
    memory[0] = 0
    loss.backward()


EXERCISE = Quiz(
    "predict_state",
    ask="Each program changes some state before backward. Does it run, or raise?",
    choices=["runs", "raises"],
    questions=[reuse_the_batch, running_total, rows_by_slice, rows_by_list],
    hints=[
        "For each write, ask whether any operation was handed that tensor, or a view of it, and "
        "needs it for a slope.",
        "A weight's gradient is made from the layer's input, even an input that is plain data.",
        "A sum saves nothing. Indexing with a slice gives a view, but indexing with a list gives "
        "a copy.",
    ],
)
