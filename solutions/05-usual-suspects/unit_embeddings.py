import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


def unit_embeddings(encoder: nn.Module, x: Tensor) -> Tensor:
    """Divide out of place, so that `norm` keeps the `z` it measured."""
    z = encoder(x)
    return z / z.norm(dim=1, keepdim=True)


@right
def built_in(encoder: nn.Module, x: Tensor) -> Tensor:
    """`F.normalize` does the same, and also guards against a length of 0."""
    return F.normalize(encoder(x), dim=1)


@wrong("stale")
def clone_first(encoder: nn.Module, x: Tensor) -> Tensor:
    """`norm` now saves the clone, and the clone is what gets overwritten."""
    z = encoder(x).clone()
    z /= z.norm(dim=1, keepdim=True)
    return z


@wrong("gradient")
def constant_length(encoder: nn.Module, x: Tensor) -> Tensor:
    """The length is treated as a constant, so the gradient claims that a longer `z` would change
    the result.
    """
    z = encoder(x)
    return z / z.norm(dim=1, keepdim=True).detach()


@wrong("value")
def one_length(encoder: nn.Module, x: Tensor) -> Tensor:
    """The whole batch was divided by one length. Each row has its own."""
    z = encoder(x)
    return z / z.norm()
