import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


def lean_leaky_stack(layers: nn.ModuleList, x: Tensor, gain: float) -> Tensor:
    """A positive gain can go before the activation, where nothing has saved the tensor yet."""
    for layer in layers:
        x = layer(x)
        x *= gain
        x = F.leaky_relu(x, 0.2, inplace=True)
    return x


@right
def gain_in_the_weights(layers: nn.ModuleList, x: Tensor, gain: float) -> Tensor:
    """Scale a copy of each layer's weights, which here are far smaller than its activations."""
    for layer in layers:
        weight, bias = (gain * each for each in layer.parameters())
        x = F.leaky_relu_(F.linear(x, weight, bias), 0.2)
    return x


@wrong("memory")
def new_tensor_for_the_gain(layers: nn.ModuleList, x: Tensor, gain: float) -> Tensor:
    """The error is mended, at the price of two tensors a layer: one that the activation saves, and
    another that the next layer saves.
    """
    for layer in layers:
        x = F.leaky_relu(layer(x), 0.2, inplace=True).clone()
        x *= gain
    return x


@wrong("memory")
def moved_but_out_of_place(layers: nn.ModuleList, x: Tensor, gain: float) -> Tensor:
    """The error is mended, at the price of two tensors a layer: one that the activation saves, and
    another that the next layer saves.
    """
    for layer in layers:
        x = F.leaky_relu(gain * layer(x), 0.2)
    return x


@wrong("gradient")
def through_data(layers: nn.ModuleList, x: Tensor, gain: float) -> Tensor:
    """It fits the budget, but the gain is missing from the graph, and so from every gradient."""
    for layer in layers:
        x = F.leaky_relu(layer(x), 0.2, inplace=True)
        x.data *= gain
    return x


@wrong("value")
def gain_on_the_input(layers: nn.ModuleList, x: Tensor, gain: float) -> Tensor:
    """Scaling a layer's input is not the same as scaling its output: the bias is left out."""
    for layer in layers:
        x = F.leaky_relu(layer(gain * x), 0.2, inplace=True)
    return x
