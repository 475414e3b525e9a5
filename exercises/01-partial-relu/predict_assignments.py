import torch

from grader.authoring import Quiz


def scale_and_shift() -> None:
    """The slope is 2 whatever the input was, so `output` is not saved."""
    output = torch.nn.Linear(2, 2)(torch.ones(2))
    output[0] = output[0] * 2 + 1
    output.sum().backward()


def add_the_other() -> None:
    """Addition saves nothing."""
    output = torch.nn.Linear(2, 2)(torch.ones(2))
    output[0] = output[0] + output[1]
    output.sum().backward()


def multiply_by_the_other() -> None:
    """A product of two tensors saves both, and both are views of `output`."""
    output = torch.nn.Linear(2, 2)(torch.ones(2))
    output[0] = output[0] * output[1]
    output.sum().backward()


def tanh_of_itself() -> None:
    """tanh saves its result, a new tensor that the assignment only reads."""
    output = torch.nn.Linear(2, 2)(torch.ones(2))
    output[0] = output[0].tanh()
    output.sum().backward()


def sin_of_the_other() -> None:
    """sin saved `output[1]`. Its value is untouched, but one counter covers the whole tensor."""
    output = torch.nn.Linear(2, 2)(torch.ones(2))
    output[0] = output[1].sin()
    output.sum().backward()


EXERCISE = Quiz(
    "predict_assignments",
    ask="Only the middle line changes. Does each program run, or raise?",
    choices=["runs", "raises"],
    questions=[
        scale_and_shift,
        add_the_other,
        multiply_by_the_other,
        tanh_of_itself,
        sin_of_the_other,
    ],
    hints=[
        "Every one writes to `output`. Does the right-hand side save any part of it?",
        "Write down each slope. If it mentions `output[0]` or `output[1]`, that view is saved.",
        "The slope of a * b with respect to a is b. And all views of `output` share one counter.",
    ],
)
