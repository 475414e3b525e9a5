import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from grader.authoring import right, wrong


def contrast_and_enqueue(
    encoder: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    positives: Tensor,
    queue: Tensor,
    oldest: int,
) -> None:
    """Enqueue once backward is done with the queue. It costs nothing."""
    anchors = encoder(x)
    match = (anchors * positives).sum(dim=1, keepdim=True)
    scores = torch.cat([match, anchors @ queue.T], dim=1)
    loss = -scores.log_softmax(dim=1)[:, 0].mean()

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    queue[oldest : oldest + len(x)] = positives


@right
def snapshot(
    encoder: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    positives: Tensor,
    queue: Tensor,
    oldest: int,
) -> None:
    """Score against a clone. This is the fix when someone else calls backward, after you have
    returned.
    """
    anchors = encoder(x)
    match = (anchors * positives).sum(dim=1, keepdim=True)
    scores = torch.cat([match, anchors @ queue.clone().T], dim=1)
    loss = -scores.log_softmax(dim=1)[:, 0].mean()
    queue[oldest : oldest + len(x)] = positives

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@wrong("stale")
def detached_queue(
    encoder: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    positives: Tensor,
    queue: Tensor,
    oldest: int,
) -> None:
    """The queue had no graph to leave, and a detached tensor shares its memory and its counter."""
    anchors = encoder(x)
    match = (anchors * positives).sum(dim=1, keepdim=True)
    scores = torch.cat([match, anchors @ queue.detach().T], dim=1)
    loss = -scores.log_softmax(dim=1)[:, 0].mean()
    queue[oldest : oldest + len(x)] = positives

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@wrong("gradient")
def enqueue_first(
    encoder: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    positives: Tensor,
    queue: Tensor,
    oldest: int,
) -> None:
    """Each example's positive is now among its negatives too, so the loss pushes it away as well
    as pulling it in.
    """
    anchors = encoder(x)
    queue[oldest : oldest + len(x)] = positives
    match = (anchors * positives).sum(dim=1, keepdim=True)
    scores = torch.cat([match, anchors @ queue.T], dim=1)
    loss = -scores.log_softmax(dim=1)[:, 0].mean()

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@wrong("gradient")
def through_data(
    encoder: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    positives: Tensor,
    queue: Tensor,
    oldest: int,
) -> None:
    """The loss used the old negatives, and backward used the new ones."""
    anchors = encoder(x)
    match = (anchors * positives).sum(dim=1, keepdim=True)
    scores = torch.cat([match, anchors @ queue.T], dim=1)
    loss = -scores.log_softmax(dim=1)[:, 0].mean()
    queue.data[oldest : oldest + len(x)] = positives

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@wrong("value")
def new_queue(
    encoder: nn.Module,
    optimizer: Optimizer,
    x: Tensor,
    positives: Tensor,
    queue: Tensor,
    oldest: int,
) -> None:
    """That builds a new queue under a local name. The caller's never changes."""
    anchors = encoder(x)
    match = (anchors * positives).sum(dim=1, keepdim=True)
    scores = torch.cat([match, anchors @ queue.T], dim=1)
    loss = -scores.log_softmax(dim=1)[:, 0].mean()
    queue = torch.cat([queue[:oldest], positives, queue[oldest + len(x) :]])

    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
