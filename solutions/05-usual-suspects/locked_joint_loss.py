import torch.nn.functional as F
from torch import Tensor, nn

from grader.authoring import right, wrong


def locked_joint_loss(policy: nn.Module, pose: Tensor, target: Tensor) -> Tensor:
    """Edit a clone. Gradients pass through it to every joint but the locked one."""
    preds = policy(pose).clone()
    preds[:, 0] = 0
    return F.mse_loss(preds, target)


@right
def slice_and_pad(policy: nn.Module, pose: Tensor, target: Tensor) -> Tensor:
    """Write nothing: slice the column off, and pad a column of zeros back on."""
    return F.mse_loss(F.pad(policy(pose)[:, 1:], (1, 0)), target)


@wrong("value")
def leave_it_out(policy: nn.Module, pose: Tensor, target: Tensor) -> Tensor:
    """Joint 0 has been left out of the mean. It should count, as a prediction of 0."""
    return F.mse_loss(policy(pose)[:, 1:], target[:, 1:])


@wrong("gradient")
def through_data(policy: nn.Module, pose: Tensor, target: Tensor) -> Tensor:
    """Autograd does not know that the column was replaced, so it goes on training the locked
    joint.
    """
    preds = policy(pose)
    preds.data[:, 0] = 0
    return F.mse_loss(preds, target)


@wrong("no-gradient")
def detached_copy(policy: nn.Module, pose: Tensor, target: Tensor) -> Tensor:
    """That copy is for looking at. A loss made from it trains nothing."""
    preds = policy(pose).detach().clone()
    preds[:, 0] = 0
    return F.mse_loss(preds, target)
