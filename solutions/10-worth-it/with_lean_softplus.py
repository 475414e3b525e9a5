from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


class LeanSoftplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        x.copy_(F.softplus(x))
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return grad * -torch.expm1(-y)  # 1 - exp(-y), and accurate for small y


def with_lean_softplus(network: nn.Module, x: Tensor) -> Tensor:
    """Declare the write with `mark_dirty`, and get the slope from the result: 1 - exp(-y)."""
    return network(x, LeanSoftplus.apply)


class Undoes(LeanSoftplus):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return grad * torch.sigmoid(y.expm1().log())


@right
def recover_the_input(network: nn.Module, x: Tensor) -> Tensor:
    """Softplus can be undone, so backward can rebuild x = log(exp(y) - 1) and use sigmoid(x)."""
    return network(x, Undoes.apply)


class OldFormula(LeanSoftplus):
    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * torch.sigmoid(ctx.saved_tensors[0])


@wrong("gradient")
def only_marks_it(network: nn.Module, x: Tensor) -> Tensor:
    """Your `backward` is being called now. But the saved tensor holds the result, so it computes
    sigmoid(y) where the slope is sigmoid(x).
    """
    return network(x, OldFormula.apply)


@wrong("gradient")
def not_declared(network: nn.Module, x: Tensor) -> Tensor:
    """Autograd does not know that the activation wrote to its input. The network goes on with that
    tensor's old history, so no `backward` of yours is ever called.
    """
    return network(x, lambda h: h.data.copy_(F.softplus(h.data)))


@wrong("memory")
def keeps_the_input(network: nn.Module, x: Tensor) -> Tensor:
    """A second tensor for each layer gives the right gradient, and costs as much as `F.softplus`.
    The next layer keeps the result anyway, so work from that alone.
    """
    return network(x, lambda h: h.copy_(F.softplus(h.clone())))
