from torch import Tensor, nn

from grader.authoring import right, wrong


def add_residual(branch: nn.Module, x: Tensor) -> Tensor:
    """Put the sum in a new tensor. Addition saves nothing, so the graph keeps no more than
    before.
    """
    return x + branch(x)


@right
def into_a_copy(branch: nn.Module, x: Tensor) -> Tensor:
    """Add into a copy of `x`, while the branch reads the original."""
    out = x.clone()
    out += branch(x)
    return out


@wrong("stale")
def clone_first(branch: nn.Module, x: Tensor) -> Tensor:
    """The branch now saves the clone, and the clone is what gets overwritten."""
    x = x.clone()
    x += branch(x)
    return x


@wrong("stale")
def into_the_branch(branch: nn.Module, x: Tensor) -> Tensor:
    """Adding into the branch's result works until a branch ends in something that saves it."""
    out = branch(x)
    out += x
    return out


@wrong("input-changed")
def branch_gets_a_copy(branch: nn.Module, x: Tensor) -> Tensor:
    """The branch's copy is safe, but the sum still lands in the caller's tensor."""
    x += branch(x.clone())
    return x


@wrong("gradient")
def detached_skip(branch: nn.Module, x: Tensor) -> Tensor:
    """The skip carries values but no gradient, and carrying gradient is what it is for."""
    return x.detach() + branch(x)
