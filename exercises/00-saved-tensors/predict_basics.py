import torch

from grader.authoring import Quiz


def write_after_add() -> None:
    """The slope of `x + 1` is 1, so nothing was saved."""
    x = torch.ones(3, requires_grad=True)
    y = x + 1
    y *= 2
    y.sum().backward()


def write_after_tanh() -> None:
    """tanh saved its result, which is `y`."""
    x = torch.ones(3, requires_grad=True)
    y = x.tanh()
    y *= 2
    y.sum().backward()


def write_after_sin() -> None:
    """sin saved its input, `x`. Nobody saved `y`."""
    x = torch.ones(3, requires_grad=True)
    y = x.sin()
    y *= 2
    y.sum().backward()


def write_to_a_slice() -> None:
    """`first` is a view of `y`, so the write counts against the result that exp saved."""
    x = torch.ones(3, requires_grad=True)
    y = x.exp()
    first = y[:1]
    first += 1
    y.sum().backward()


EXERCISE = Quiz(
    "predict_basics",
    ask="Does each program run, or raise the error? Decide without running them.",
    choices=["runs", "raises"],
    questions=[write_after_add, write_after_tanh, write_after_sin, write_to_a_slice],
    hints=[
        "For each program, find the tensor that is written. Did anything save it first?",
        "The `saves` cell above lists what addition, sin, exp and tanh keep.",
        "exp and tanh keep their results, and a slice shares its counter with the whole tensor.",
    ],
)
