import torch
from torch import nn
from torch.optim import Optimizer

from grader.authoring import Quiz


def make() -> tuple[nn.Module, nn.Module, Optimizer, Optimizer]:
    first, second = nn.Linear(2, 2), nn.Linear(2, 1)
    first_optimizer = torch.optim.SGD(first.parameters(), lr=0.1)
    return first, second, first_optimizer, torch.optim.SGD(second.parameters(), lr=0.1)


def step_the_bystander() -> None:
    """The step writes to `g`, and the waiting graph holds only `d`."""
    g, d, g_optimizer, d_optimizer = make()
    waiting = d(torch.ones(3, 2)).square().sum()
    g(torch.ones(3, 2)).sum().backward()
    g_optimizer.step()
    waiting.backward()


def detach_but_score_early() -> None:
    """Detaching gave the two losses separate graphs, but both graphs saved the same weight of
    `d`.
    """
    g, d, g_optimizer, d_optimizer = make()
    fake = g(torch.ones(3, 2))
    d_loss, g_loss = d(fake.detach()).sum(), -d(fake).sum()
    d_loss.backward()
    d_optimizer.step()
    g_loss.backward()


def step_with_no_gradient() -> None:
    """A step skips any weight whose gradient is None, so nothing is written. Nothing is learned
    either.
    """
    g, d, g_optimizer, d_optimizer = make()
    fake = g(torch.ones(3, 2))
    d_loss, g_loss = d(fake.detach()).sum(), -d(fake).sum()
    d_loss.backward()
    d_optimizer.zero_grad()
    d_optimizer.step()
    g_loss.backward()


EXERCISE = Quiz(
    "predict_players",
    ask="`make()` gives two Linear layers, `g` and `d`, and an optimizer for each. Does each "
    "program run, or raise?",
    choices=["runs", "raises"],
    questions=[step_the_bystander, detach_but_score_early, step_with_no_gradient],
    hints=[
        "For the last backward in each program, list the weights that it will read. Has any of "
        "them been stepped since its forward pass?",
        "An optimizer writes only to its own network's weights, and only to those that have a "
        "gradient.",
        "`zero_grad()` leaves a weight with no gradient. And `detach()` protects what comes "
        "before it, not what comes after.",
    ],
)
