from collections.abc import Callable

import torch
from torch import Tensor, nn

from grader.authoring import right, wrong

Activation = Callable[[Tensor], Tensor]


def activate_part(
    layer: nn.Module, x: Tensor, k: int, activation: Callable[[Tensor], Tensor]
) -> Tensor:
    """Join the activated columns to the rest with `torch.cat`, which writes nothing."""
    output = layer(x)
    return torch.cat([activation(output[:, :k]), output[:, k:]], dim=1)


@right
def clone_the_slice(layer: nn.Module, x: Tensor, k: int, activation: Activation) -> Tensor:
    """Keep the assignment, and give the activation a clone of the slice to save."""
    output = layer(x)
    output[:, :k] = activation(output[:, :k].clone())
    return output


@wrong("value")
def activates_all(layer: nn.Module, x: Tensor, k: int, activation: Activation) -> Tensor:
    """Every column is activated. Those from `k` on should be left as the layer gave them."""
    return activation(layer(x))


@wrong("value")
def activates_none(layer: nn.Module, x: Tensor, k: int, activation: Activation) -> Tensor:
    """This is the layer's output with no activation at all."""
    return layer(x)


@wrong("gradient")
def through_data(layer: nn.Module, x: Tensor, k: int, activation: Activation) -> Tensor:
    """The activation is missing from the graph, so the layer trains as if there were none."""
    output = layer(x)
    output.data[:, :k] = activation(output.data[:, :k])
    return output


@wrong("gradient")
def detach_the_slice(layer: nn.Module, x: Tensor, k: int, activation: Activation) -> Tensor:
    """The first `k` columns have become constants, so the weights behind them never train."""
    output = layer(x)
    output[:, :k] = activation(output[:, :k].detach())
    return output


@wrong("stale")
def put_the_rest_back(layer: nn.Module, x: Tensor, k: int, activation: Activation) -> Tensor:
    """This overwrites the activation's result, which tanh and sigmoid save."""
    output = layer(x)
    activated = activation(output)
    activated[:, k:] = output[:, k:]
    return activated
