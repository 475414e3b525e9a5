import torch
import torch.nn.functional as F
from torch import nn

from grader.authoring import Quiz


def add_then_relu() -> None:
    """This is how a ResNet block ends. BatchNorm does not save its result, and the ReLU saves
    only after both writes.
    """
    x = torch.randn(4, 3)
    h = nn.BatchNorm1d(3)(x)
    h += x
    nn.ReLU(inplace=True)(h).sum().backward()


def relu_then_add() -> None:
    """An in-place ReLU is a saver as well as a writer. The `+=` lands on its result."""
    x = torch.randn(4, 3)
    h = nn.ReLU(inplace=True)(nn.BatchNorm1d(3)(x))
    h += x
    h.sum().backward()


def edit_after_the_loss() -> None:
    """The Linear layer did not save `h`, but the loss did. `no_grad` does not stop the write
    from counting.
    """
    h = nn.Linear(3, 3)(torch.randn(4, 3))
    loss = F.mse_loss(h, torch.ones(4, 3))
    with torch.no_grad():
        h[:, 0] = 0
    loss.backward()


def centre_in_place() -> None:
    """It looks like `h /= h.norm()`, but the slope of a mean is a constant, so `mean` saves no
    tensor.
    """
    h = nn.Linear(3, 3)(torch.randn(4, 3))
    h -= h.mean()
    h.square().sum().backward()


EXERCISE = Quiz(
    "predict_suspects",
    ask="Each program uses a suspect. Does it run, or raise?",
    choices=["runs", "raises"],
    questions=[add_then_relu, relu_then_add, edit_after_the_loss, centre_in_place],
    hints=[
        "Ask two things at each write: did its maker save this tensor, and has anything read it "
        "since?",
        "Linear and BatchNorm save their inputs, never their results. ReLU saves its result, in "
        "place or not.",
        "The first two are one block with two lines swapped. In the last two, look at what reads "
        "`h` before the write.",
    ],
)
