import torch.nn.functional as F
from torch import Tensor

from grader.authoring import right, wrong


def smooth_relu(x: Tensor) -> Tensor:
    """Add out of place, so that exp's result stays as it was saved."""
    y = x.exp()
    y = y + 1
    return y.log()


@right
def built_in(x: Tensor) -> Tensor:
    """Call `torch.nn.functional.softplus`, which also survives a large `x`."""
    return F.softplus(x)


@wrong("no-gradient")
def detached(x: Tensor) -> Tensor:
    """The error is gone because the graph is gone: backward no longer reaches exp."""
    y = x.exp().detach()
    y += 1
    return y.log()


@wrong("gradient")
def through_data(x: Tensor) -> Tensor:
    """exp's result is still overwritten. Backward now uses 1 + exp(x) as the slope of exp(x)."""
    y = x.exp()
    y.data += 1
    return y.log()


@wrong("stale")
def cloned_too_late(x: Tensor) -> Tensor:
    """A clone after the write copies the damage."""
    y = x.exp()
    y += 1
    return y.clone().log()
