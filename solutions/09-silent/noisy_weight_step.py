import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from grader.authoring import right, wrong


def noisy_weight_step(
    model: nn.Module, optimizer: Optimizer, x: Tensor, target: Tensor, noise: list[Tensor]
) -> None:
    """Call backward while the noise is still on. Write under `no_grad`, so that PyTorch will
    object if someone swaps the lines back.
    """
    with torch.no_grad():
        for weight, jitter in zip(model.parameters(), noise, strict=True):
            weight.add_(jitter)
    F.mse_loss(model(x), target).backward()
    with torch.no_grad():
        for weight, jitter in zip(model.parameters(), noise, strict=True):
            weight.sub_(jitter)
    optimizer.step()


@right
def never_write(
    model: nn.Module, optimizer: Optimizer, x: Tensor, target: Tensor, noise: list[Tensor]
) -> None:
    """Leave the weights alone: `torch.func.functional_call` runs the model on `weight + noise`."""
    pairs = zip(model.named_parameters(), noise, strict=True)
    noisy = {name: weight + jitter for (name, weight), jitter in pairs}
    F.mse_loss(torch.func.functional_call(model, noisy, x), target).backward()
    optimizer.step()


@torch.no_grad()
def shift(model: nn.Module, noise: list[Tensor], sign: int) -> None:
    for weight, jitter in zip(model.parameters(), noise, strict=True):
        weight.add_(sign * jitter)


@wrong("stale")
def counted_writes(
    model: nn.Module, optimizer: Optimizer, x: Tensor, target: Tensor, noise: list[Tensor]
) -> None:
    """This is progress: the write is counted now, so PyTorch can object. It still comes between
    the forward pass and backward.
    """
    shift(model, noise, 1)
    loss = F.mse_loss(model(x), target)
    shift(model, noise, -1)
    loss.backward()
    optimizer.step()


@wrong("value")
def noise_off_too_late(
    model: nn.Module, optimizer: Optimizer, x: Tensor, target: Tensor, noise: list[Tensor]
) -> None:
    """The gradient is right, but the noise is still on when the optimizer steps, so weight decay
    is computed from the noisy weights.
    """
    shift(model, noise, 1)
    F.mse_loss(model(x), target).backward()
    optimizer.step()
    shift(model, noise, -1)


@wrong("gradient")
def clean_forward(
    model: nn.Module, optimizer: Optimizer, x: Tensor, target: Tensor, noise: list[Tensor]
) -> None:
    """This is the gradient at the clean weights. The noise plays no part in it."""
    F.mse_loss(model(x), target).backward()
    optimizer.step()


@wrong("gradient")
def assigns_to_data(
    model: nn.Module, optimizer: Optimizer, x: Tensor, target: Tensor, noise: list[Tensor]
) -> None:
    """Assigning to `.data` looks out of place, but it swaps the values under the same parameter.
    A Linear layer happens to survive that. LayerNorm's backward reads the new values.
    """
    shift(model, noise, 1)
    loss = F.mse_loss(model(x), target)
    for weight, jitter in zip(model.parameters(), noise, strict=True):
        weight.data = weight.data - jitter
    loss.backward()
    optimizer.step()
