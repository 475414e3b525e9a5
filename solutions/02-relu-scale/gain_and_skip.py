import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


def gain_and_skip(layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Make the doubled tensor with `*`, so that the two results share nothing."""
    hidden = torch.relu(layer(x))
    return hidden * 2, hidden


@right
def clone_first(layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Start `boosted` as a clone, and keep the `*=`."""
    hidden = torch.relu(layer(x))
    boosted = hidden.clone()
    boosted *= 2
    return boosted, hidden


@wrong("value")
def one_tensor_twice(layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Autograd no longer objects, but both results are still one tensor, so the skip is doubled
    too.
    """
    hidden = F.leaky_relu(layer(x), 0.0)
    boosted = hidden
    boosted *= 2
    return boosted, hidden


@wrong("gradient")
def detached_copy(layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """The copy has no history, so the layer learns from the skip connection alone."""
    hidden = torch.relu(layer(x))
    boosted = hidden.detach().clone().requires_grad_()
    return boosted * 2, hidden
