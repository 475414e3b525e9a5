import torch
from torch import Tensor, nn

from grader.authoring import right, wrong


def rectified_tanh(linear: nn.Module, x: Tensor) -> Tensor:
    """Let the ReLU make a tensor of its own."""
    gate = nn.Sequential(linear, nn.Tanh(), nn.ReLU())
    return gate(x)


@right
def relu_first(linear: nn.Module, x: Tensor) -> Tensor:
    """Tanh keeps signs and maps 0 to 0, so the two can swap. Straight after the Linear layer,
    the in-place ReLU is safe.
    """
    return torch.tanh(linear(x).relu_())


@wrong("gradient")
def through_data(linear: nn.Module, x: Tensor) -> Tensor:
    """Autograd never saw the ReLU. It reads each closed gate as tanh(0), where the slope is
    steepest, when the true slope is 0.
    """
    gate = torch.tanh(linear(x))
    gate.data.relu_()
    return gate


@wrong("value")
def no_tanh(linear: nn.Module, x: Tensor) -> Tensor:
    """Without the tanh nothing is saved there, but the gate is no longer capped at 1."""
    return linear(x).relu_()


@wrong("stale")
def clone_afterwards(linear: nn.Module, x: Tensor) -> Tensor:
    """By the time of the copy, tanh's result has been overwritten."""
    return torch.tanh(linear(x)).relu_().clone()
