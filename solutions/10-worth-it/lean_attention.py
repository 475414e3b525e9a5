import torch
from torch import Tensor

from grader.authoring import right, wrong


def lean_attention(query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
    """Mask the scores, which nothing has saved. Softmax and the product then share one matrix."""
    scores = query @ key.T
    scores.masked_fill_(padding, -torch.inf)
    return scores.softmax(dim=1) @ value


@right
def mend_it_afterwards(query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
    """Leave the big matrix alone: mask the values, and divide the small result."""
    weights = (query @ key.T).softmax(dim=1)
    real = (~padding).to(value.dtype)[:, None]
    return (weights @ (value * real)) / (weights @ real)


@wrong("memory")
def every_write_out_of_place(query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
    """The error is mended, but softmax, the division and the product each keep their own matrix."""
    weights = (query @ key.T).softmax(dim=1).masked_fill(padding, 0.0)
    return (weights / weights.sum(dim=1, keepdim=True)) @ value


@wrong("value")
def zero_scores(query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
    """A score of 0 is not a weight of 0, since exp(0) is 1. The padding still gets attention."""
    return (query @ key.T).masked_fill_(padding, 0.0).softmax(dim=1) @ value


@wrong("value")
def only_masks_the_values(query: Tensor, key: Tensor, value: Tensor, padding: Tensor) -> Tensor:
    """The padding adds nothing now, but still takes its share, so the rest sum to less than 1."""
    return (query @ key.T).softmax(dim=1) @ value.masked_fill(padding[:, None], 0.0)
