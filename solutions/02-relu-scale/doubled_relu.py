import torch
from torch import Tensor

from grader.authoring import right, wrong


def doubled_relu(x: Tensor) -> Tensor:
    """Multiply out of place, so that ReLU's result stays as it was saved."""
    return torch.relu(x) * 2


@right
def double_first(x: Tensor) -> Tensor:
    """Double first. Nobody has saved `2 * x`, so even an in-place ReLU on it is safe."""
    return (2 * x).relu_()


@wrong("gradient")
def through_data(x: Tensor) -> Tensor:
    """The doubling is in the values but not in the graph, so the gradient is half the true one."""
    out = torch.relu(x)
    out.data *= 2
    return out


@wrong("no-gradient")
def detached(x: Tensor) -> Tensor:
    """The values are right, but the result is no longer connected to `x`."""
    out = torch.relu(x).detach()
    out *= 2
    return out


@wrong("input-changed")
def doubles_the_input(x: Tensor) -> Tensor:
    """The write has moved from ReLU's result to the caller's tensor."""
    x *= 2
    return torch.relu(x)
