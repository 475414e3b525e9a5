import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from grader.authoring import right, wrong


def residual_block(widen: nn.Module, narrow: nn.Module, x: Tensor) -> Tensor:
    update = torch.tanh(narrow(torch.tanh(widen(x))))
    return F.layer_norm(x + update, x.shape[-1:])


def checkpointed_residuals(blocks: list[tuple[nn.Module, nn.Module]], x: Tensor) -> Tensor:
    """Mend the block as you would with no checkpoint round it: `+` in place of `+=`."""
    for widen, narrow in blocks:
        x = checkpoint(residual_block, widen, narrow, x, use_reentrant=False)
    return x


@right
def only_the_wide_part(blocks: list[tuple[nn.Module, nn.Module]], x: Tensor) -> Tensor:
    """Checkpoint only the wide part. The rest of the block then stays under PyTorch's check."""
    for widen, narrow in blocks:
        update = checkpoint(nn.Sequential(widen, nn.Tanh(), narrow), x, use_reentrant=False)
        x = F.layer_norm(x + update.tanh(), x.shape[-1:])
    return x


def still_writes(widen: nn.Module, narrow: nn.Module, x: Tensor) -> Tensor:
    update = torch.tanh(narrow(torch.tanh(widen(x))))
    update += x
    return F.layer_norm(update, x.shape[-1:])


@wrong("gradient")
def clones_around_it(blocks: list[tuple[nn.Module, nn.Module]], x: Tensor) -> Tensor:
    """The save and the write are both inside the block, so a copy outside it cannot help."""
    for widen, narrow in blocks:
        x = checkpoint(still_writes, widen, narrow, x.clone(), use_reentrant=False).clone()
    return x


@wrong("stale")
def checkpoint_removed(blocks: list[tuple[nn.Module, nn.Module]], x: Tensor) -> Tensor:
    """Without the checkpoint PyTorch can see the fault. Mend it, then put the checkpoint back."""
    for widen, narrow in blocks:
        x = still_writes(widen, narrow, x)
    return x


@wrong("memory")
def mended_but_not_checkpointed(blocks: list[tuple[nn.Module, nn.Module]], x: Tensor) -> Tensor:
    """The block is mended. Now put the checkpoint back: it was never the cause."""
    for widen, narrow in blocks:
        x = residual_block(widen, narrow, x)
    return x
