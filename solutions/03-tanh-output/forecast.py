import torch
from torch import Tensor, nn

from grader.authoring import right, wrong


def forecast(linear: nn.Module, x: Tensor, steps: int, series: int) -> Tensor:
    """Return a clone of tanh's result. Callers edit the clone, and tanh keeps the original."""
    y = linear(x.flatten(1)).reshape(-1, steps, series)
    return torch.tanh(y).clone()


@right
def end_in_arithmetic(linear: nn.Module, x: Tensor, steps: int, series: int) -> Tensor:
    """End in any operation that does not save its result, as in `2 * sigmoid(2 * y) - 1`."""
    y = linear(x.flatten(1)).reshape(-1, steps, series)
    return 2 * torch.sigmoid(2 * y) - 1


@wrong("stale")
def swap_two_lines(linear: nn.Module, x: Tensor, steps: int, series: int) -> Tensor:
    """The reshape is a view of tanh's result."""
    return torch.tanh(linear(x.flatten(1))).reshape(-1, steps, series)


@wrong("value")
def no_activation(linear: nn.Module, x: Tensor, steps: int, series: int) -> Tensor:
    """The tanh is gone. Nobody needs the result any more, but this is a different model."""
    return linear(x.flatten(1)).reshape(-1, steps, series)


@wrong("no-gradient")
def detached_copy(linear: nn.Module, x: Tensor, steps: int, series: int) -> Tensor:
    """The result is safe to edit, but no loss on it can train the layer."""
    return torch.tanh(linear(x.flatten(1))).reshape(-1, steps, series).detach().clone()
