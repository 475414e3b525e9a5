import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


def forecast_loss(model: nn.Module, x: Tensor, target: Tensor, scale: Tensor) -> Tensor:
    """Scale out of place, and leave the model's result alone."""
    return F.mse_loss(model(x) * scale, target)


@right
def clone_first(model: nn.Module, x: Tensor, target: Tensor, scale: Tensor) -> Tensor:
    """Clone the prediction before you edit it, which suits a longer run of edits."""
    prediction = model(x).clone()
    prediction *= scale
    return F.mse_loss(prediction, target)


@wrong("no-gradient")
def through_data(model: nn.Module, x: Tensor, target: Tensor, scale: Tensor) -> Tensor:
    """The scaling is not in the graph, so a learned `scale` gets nothing. The model's gradient is
    wrong too: backward computes tanh's slope, 1 - y², from the scaled y.
    """
    prediction = model(x)
    prediction.data *= scale
    return F.mse_loss(prediction, target)


@wrong("value")
def scale_the_target(model: nn.Module, x: Tensor, target: Tensor, scale: Tensor) -> Tensor:
    """Dividing the target gives another loss, in which every series weighs the same."""
    return F.mse_loss(model(x), target / scale)
