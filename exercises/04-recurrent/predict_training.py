import torch
from torch import nn

from grader.authoring import Quiz


def make() -> tuple[nn.Module, torch.optim.Optimizer, torch.Tensor]:
    net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    return net, torch.optim.SGD(net.parameters(), lr=0.1), torch.ones(3, 2)


def two_backwards_then_step() -> None:
    """Both backward passes are over before the weights change."""
    net, optimizer, x = make()
    first, second = net(x).sum(), net(2 * x).sum()
    first.backward()
    second.backward()
    optimizer.step()


def step_in_between() -> None:
    """The second graph was built before the step, and saved the old weight."""
    net, optimizer, x = make()
    first, second = net(x).sum(), net(2 * x).sum()
    first.backward()
    optimizer.step()
    second.backward()


def clone_the_loss() -> None:
    """The clone leads back into the same graph, and to the same saved weight."""
    net, optimizer, x = make()
    first, second = net(x).sum(), net(2 * x).sum().clone()
    first.backward()
    optimizer.step()
    second.backward()


EXERCISE = Quiz(
    "predict_training",
    ask="`make()` gives a two-layer network, its optimizer and a batch. Which of these raise?",
    choices=["runs", "raises"],
    questions=[two_backwards_then_step, step_in_between, clone_the_loss],
    hints=[
        "For each loss, put three events in order: its forward pass, the step, its backward pass.",
        "A step is harmless before a forward pass or after its backward. Not between them.",
        "`clone()` copies a value. It does not copy the graph behind the value, or its saved "
        "weights.",
    ],
)
