import torch

from grader.authoring import Quiz


def write_before_relu() -> None:
    """The write comes before ReLU saves anything, and Linear does not save its result."""
    hidden = torch.nn.Linear(4, 4)(torch.ones(2, 4))
    hidden *= 2
    torch.relu(hidden).sum().backward()


def multiply_by_one() -> None:
    """No value changes, but a write is a write."""
    hidden = torch.relu(torch.nn.Linear(4, 4)(torch.ones(2, 4)))
    hidden *= 1
    hidden.sum().backward()


def write_to_relus_input() -> None:
    """ReLU saved `out`, and has no more use for `hidden`."""
    hidden = torch.nn.Linear(4, 4)(torch.ones(2, 4))
    out = torch.relu(hidden)
    hidden *= 2
    out.sum().backward()


def write_to_leaky_relus_input() -> None:
    """LeakyReLU saved its input, so here it is the one that fails."""
    hidden = torch.nn.Linear(4, 4)(torch.ones(2, 4))
    out = torch.nn.functional.leaky_relu(hidden, 0.0)
    hidden *= 2
    out.sum().backward()


EXERCISE = Quiz(
    "predict_relu",
    ask="ReLU saves its result and LeakyReLU its input. Does each program run, or raise?",
    choices=["runs", "raises"],
    questions=[
        write_before_relu,
        multiply_by_one,
        write_to_relus_input,
        write_to_leaky_relus_input,
    ],
    hints=[
        "At the moment of each write, had anything saved `hidden` yet?",
        "The counter goes up with every write, whatever values it leaves.",
        "In the last two, `hidden` is the activation's input. Only one activation keeps that.",
    ],
)
