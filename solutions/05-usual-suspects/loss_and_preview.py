import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


def loss_and_preview(decoder: nn.Module, code: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """`detach` leaves the graph, and `clone` leaves the memory. After both, write what you like."""
    preds = decoder(code)
    loss = F.mse_loss(preds, image)
    preview = preds.detach().clone()
    preview += 1
    preview *= 127.5
    return loss, preview


@right
def no_write(decoder: nn.Module, code: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the preview out of place, under `no_grad`."""
    preds = decoder(code)
    loss = F.mse_loss(preds, image)
    with torch.no_grad():
        preview = (preds + 1) * 127.5
    return loss, preview


@wrong("gradient")
def through_data(decoder: nn.Module, code: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """The preview still shares memory with `preds`, so backward reads pixel values where it
    expects tanh's.
    """
    preds = decoder(code)
    loss = F.mse_loss(preds, image)
    preview = preds.data
    preview += 1
    preview *= 127.5
    return loss, preview


@wrong("value")
def still_attached(decoder: nn.Module, code: Tensor, image: Tensor) -> tuple[Tensor, Tensor]:
    """The preview is on the graph, so a log that keeps it keeps the graph too."""
    preds = decoder(code)
    loss = F.mse_loss(preds, image)
    preview = preds.clone()
    preview += 1
    preview *= 127.5
    return loss, preview
