import torch
from torch import Tensor

from grader.authoring import right, wrong


def drop_faint_weights(scores: Tensor, floor: float) -> Tensor:
    """Choose with `where`, which builds a new tensor."""
    weights = scores.softmax(dim=-1)
    return torch.where(weights < floor, 0.0, weights)


@right
def times_a_mask(scores: Tensor, floor: float) -> Tensor:
    """Multiply by a mask of ones and zeros."""
    weights = scores.softmax(dim=-1)
    return weights * (weights >= floor)


@wrong("value")
def clamped(scores: Tensor, floor: float) -> Tensor:
    """The faint weights were lifted to the floor. They should be 0."""
    return scores.softmax(dim=-1).clamp(min=floor)


@wrong("value")
def masked_scores(scores: Tensor, floor: float) -> Tensor:
    """Masking before the softmax shares the dropped weight out among the rest."""
    faint = scores.softmax(dim=-1) < floor
    return scores.masked_fill(faint, -torch.inf).softmax(dim=-1)


@wrong("gradient")
def through_data(scores: Tensor, floor: float) -> Tensor:
    """The dropped scores get no gradient. They should, since raising one lowers every weight
    that was kept.
    """
    weights = scores.softmax(dim=-1)
    weights.data[weights < floor] = 0
    return weights
