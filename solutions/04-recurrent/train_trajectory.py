import torch
from torch import nn
from torch.optim import Optimizer

from exercises.particles import Frame, StepLoss
from grader.authoring import right, wrong


def train_trajectory(
    model: nn.Module, optimizer: Optimizer, frames: list[Frame], step_loss: StepLoss
) -> None:
    """Add up the losses, then make one backward pass and one step."""
    enc_pred, losses = None, []
    for frame in frames:
        out = model(frame.x)
        losses.append(step_loss(frame, out, enc_pred))
        enc_pred = out.rollout
    torch.stack(losses).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


@right
def accumulate(
    model: nn.Module, optimizer: Optimizer, frames: list[Frame], step_loss: StepLoss
) -> None:
    """Call backward for each frame and step once at the end. Here `retain_graph=True` is sound,
    as the weights stay put.
    """
    enc_pred = None
    for frame in frames:
        out = model(frame.x)
        step_loss(frame, out, enc_pred).backward(retain_graph=True)
        enc_pred = out.rollout
    optimizer.step()


@wrong("gradient")
def detached(
    model: nn.Module, optimizer: Optimizer, frames: list[Frame], step_loss: StepLoss
) -> None:
    """`enc_pred` has become a constant, so the fourth loss no longer trains `model.dynamics`, and
    `model.encoder` gets only part of its gradient. With one step there is no need to detach.
    """
    enc_pred = None
    for frame in frames:
        out = model(frame.x)
        step_loss(frame, out, enc_pred).backward()
        enc_pred = out.rollout.detach()
    optimizer.step()


@wrong("gradient")
def last_frame_only(
    model: nn.Module, optimizer: Optimizer, frames: list[Frame], step_loss: StepLoss
) -> None:
    """Only the last frame's loss is sent backward. The contract asks for the sum of them all."""
    enc_pred = None
    for frame in frames:
        out = model(frame.x)
        loss = step_loss(frame, out, enc_pred)
        enc_pred = out.rollout
    loss.backward()
    optimizer.step()
