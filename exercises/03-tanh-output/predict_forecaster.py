import torch

from grader.authoring import Quiz


def view_for_reshape() -> None:
    """What happens before the tanh makes no difference. Its result is still overwritten."""
    y = torch.nn.Linear(8, 6)(torch.ones(4, 8))
    prediction = torch.tanh(y.view(4, 1, 6))
    prediction *= 5
    prediction.sum().backward()


def remove_the_tanh() -> None:
    """The write is still there, but Linear and reshape do not save their results."""
    y = torch.nn.Linear(8, 6)(torch.ones(4, 8))
    prediction = y.reshape(4, 1, 6)
    prediction *= 5
    prediction.sum().backward()


def reshape_last() -> None:
    """This reshape is a view of tanh's result, and shares its version counter."""
    y = torch.nn.Linear(8, 6)(torch.ones(4, 8))
    prediction = torch.tanh(y).reshape(4, 1, 6)
    prediction *= 5
    prediction.sum().backward()


def make_it_contiguous() -> None:
    """`contiguous()` returns the same tensor when its memory is already in order."""
    y = torch.nn.Linear(8, 6)(torch.ones(4, 8))
    prediction = torch.tanh(y.reshape(4, 1, 6)).contiguous()
    prediction *= 5
    prediction.sum().backward()


EXERCISE = Quiz(
    "predict_forecaster",
    ask="The caller's `prediction *= 5` stays in each. Does the program run, or raise?",
    choices=["runs", "raises"],
    questions=[view_for_reshape, remove_the_tanh, reshape_last, make_it_contiguous],
    hints=[
        "Follow `prediction` back. Is its memory the memory of a tanh's result?",
        "Neither `reshape` nor `contiguous` copies unless it has to, and here neither has to.",
        "Only the program in which nothing saves a result gets through backward.",
    ],
)
