import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from grader.authoring import right, wrong


def fit_nonnegative(
    layer: nn.Linear, optimizer: Optimizer, batches: list[tuple[Tensor, Tensor]]
) -> None:
    """Clamp under `no_grad`, as the optimizer does its own writes. Backward is over, so no graph
    needs the old values.
    """
    for x, target in batches:
        optimizer.zero_grad()
        F.mse_loss(layer(x), target).backward()
        optimizer.step()
        with torch.no_grad():
            layer.weight.clamp_(min=0)


@right
def through_detach(
    layer: nn.Linear, optimizer: Optimizer, batches: list[tuple[Tensor, Tensor]]
) -> None:
    """Write through `.detach()`. It is the same memory without `requires_grad`, and the write is
    still counted.
    """
    for x, target in batches:
        optimizer.zero_grad()
        F.mse_loss(layer(x), target).backward()
        optimizer.step()
        weight = layer.weight.detach()
        weight.masked_fill_(weight < 0, 0)


@wrong("value")
def clamps_a_copy(
    layer: nn.Linear, optimizer: Optimizer, batches: list[tuple[Tensor, Tensor]]
) -> None:
    """The layer's own weight is left with its negative entries."""
    for x, target in batches:
        optimizer.zero_grad()
        F.mse_loss(layer(x), target).backward()
        optimizer.step()
        layer.weight.clone().clamp_(min=0)


@wrong("input-changed")
def new_parameter(
    layer: nn.Linear, optimizer: Optimizer, batches: list[tuple[Tensor, Tensor]]
) -> None:
    """The layer has a new weight, and the optimizer still holds the old one, so the new one
    never trains.
    """
    for x, target in batches:
        optimizer.zero_grad()
        F.mse_loss(layer(x), target).backward()
        optimizer.step()
        layer.weight = nn.Parameter(layer.weight.clamp(min=0))


@wrong("no-gradient")
def frozen(layer: nn.Linear, optimizer: Optimizer, batches: list[tuple[Tensor, Tensor]]) -> None:
    """The write is allowed because the weight no longer requires a gradient, and so it stops
    training.
    """
    for x, target in batches:
        optimizer.zero_grad()
        F.mse_loss(layer(x), target).backward()
        optimizer.step()
        layer.weight.requires_grad = False
        layer.weight.clamp_(min=0)
