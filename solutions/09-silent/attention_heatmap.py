import torch
from torch import Tensor

from grader.authoring import right, wrong


def attention_heatmap(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Copy on the way out to NumPy. After that, nothing done to the array can reach the graph."""
    weights = scores.softmax(dim=1)
    mixed = weights @ values
    pixels = weights.detach().cpu().numpy().copy()
    pixels /= pixels.max(axis=1, keepdims=True)
    return mixed, torch.from_numpy(pixels)


@right
def stay_in_torch(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Only read the weights: `/` makes a new tensor, and needs no NumPy."""
    weights = scores.softmax(dim=1)
    return weights @ values, (weights / weights.amax(dim=1, keepdim=True)).detach()


@wrong("gradient")
def clones_before_the_product(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Two operations saved the weights. The product now has its own copy, but softmax still reads
    the rescaled ones.
    """
    weights = scores.softmax(dim=1)
    mixed = weights.clone() @ values
    pixels = weights.detach().numpy()
    pixels /= pixels.max(axis=1, keepdims=True)
    return mixed, torch.from_numpy(pixels)


@wrong("stale")
def same_write_in_torch(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The write is the same, but PyTorch now counts it. `.detach()` is no copy."""
    weights = scores.softmax(dim=1)
    mixed = weights @ values
    pixels = weights.detach()
    pixels /= pixels.amax(dim=1, keepdim=True)
    return mixed, pixels


@wrong("value")
def heatmap_first(scores: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The weights are rescaled before the product uses them, so now its values are wrong too."""
    weights = scores.softmax(dim=1)
    pixels = weights.detach().numpy()
    pixels /= pixels.max(axis=1, keepdims=True)
    return weights @ values, torch.from_numpy(pixels)
