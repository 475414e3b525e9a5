import torch
from torch import Tensor, nn

from grader.authoring import right, wrong


def packed_attention(qkv: nn.Module, x: Tensor, scale: float) -> Tensor:
    """Scale out of place. The three views are only read."""
    q, k, v = qkv(x).chunk(3, dim=-1)
    q = q * scale
    return (q @ k.mT).softmax(dim=-1) @ v


@right
def write_then_split(qkv: nn.Module, x: Tensor, scale: float) -> Tensor:
    """Write through a plain slice, which autograd can follow, and split afterwards."""
    packed = qkv(x)
    packed[..., : packed.size(-1) // 3] *= scale
    q, k, v = packed.chunk(3, dim=-1)
    return (q @ k.mT).softmax(dim=-1) @ v


@wrong("gradient")
def through_data(qkv: nn.Module, x: Tensor, scale: float) -> Tensor:
    """The scaling is in the values but not in the graph, so the queries' gradient is too large
    by 1 / scale.
    """
    q, k, v = qkv(x).chunk(3, dim=-1)
    q.data *= scale
    return (q @ k.mT).softmax(dim=-1) @ v


@wrong("stale")
def unrecorded(qkv: nn.Module, x: Tensor, scale: float) -> Tensor:
    """The write goes through, and PyTorch refuses the views when they are next used."""
    q, k, v = qkv(x).chunk(3, dim=-1)
    with torch.no_grad():
        q *= scale
    return (q @ k.mT).softmax(dim=-1) @ v


@wrong("stale")
def clone_then_split(qkv: nn.Module, x: Tensor, scale: float) -> Tensor:
    """The three pieces are still views from one operation, now of the clone."""
    q, k, v = qkv(x).clone().chunk(3, dim=-1)
    q *= scale
    return (q @ k.mT).softmax(dim=-1) @ v


@wrong("gradient")
def detached_queries(qkv: nn.Module, x: Tensor, scale: float) -> Tensor:
    """The queries are cut off from the layer, so a third of its rows never learn."""
    q, k, v = qkv(x).chunk(3, dim=-1)
    q = q.detach() * scale
    return (q @ k.mT).softmax(dim=-1) @ v
