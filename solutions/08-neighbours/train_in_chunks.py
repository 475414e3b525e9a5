import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from grader.authoring import right, wrong


def train_in_chunks(
    cell: nn.Module, optimizer: Optimizer, chunks: list[tuple[Tensor, Tensor]], hidden: Tensor
) -> None:
    """Detach the state between chunks. The values carry on, and each backward stops at the start
    of its chunk.
    """
    for inputs, targets in chunks:
        outputs = []
        for x in inputs:
            hidden = cell(x, hidden)
            outputs.append(hidden)
        optimizer.zero_grad()
        F.mse_loss(torch.stack(outputs), targets).backward()
        optimizer.step()
        hidden = hidden.detach()


@right
def state_in_a_buffer(
    cell: nn.Module, optimizer: Optimizer, chunks: list[tuple[Tensor, Tensor]], hidden: Tensor
) -> None:
    """Keep the state in a buffer that never joins a graph, and refill it once backward is done
    with it.
    """
    state = hidden.clone()
    for inputs, targets in chunks:
        hidden = state
        outputs = []
        for x in inputs:
            hidden = cell(x, hidden)
            outputs.append(hidden)
        optimizer.zero_grad()
        F.mse_loss(torch.stack(outputs), targets).backward()
        optimizer.step()
        with torch.no_grad():
            state.copy_(hidden)


@wrong("stale")
def retained(
    cell: nn.Module, optimizer: Optimizer, chunks: list[tuple[Tensor, Tensor]], hidden: Tensor
) -> None:
    """The old graph is kept, but the step has overwritten the weights that it saved."""
    for inputs, targets in chunks:
        outputs = []
        for x in inputs:
            hidden = cell(x, hidden)
            outputs.append(hidden)
        optimizer.zero_grad()
        F.mse_loss(torch.stack(outputs), targets).backward(retain_graph=True)
        optimizer.step()


@wrong("stale")
def cloned(
    cell: nn.Module, optimizer: Optimizer, chunks: list[tuple[Tensor, Tensor]], hidden: Tensor
) -> None:
    """A clone is still attached to the last chunk's graph."""
    for inputs, targets in chunks:
        outputs = []
        for x in inputs:
            hidden = cell(x, hidden)
            outputs.append(hidden)
        optimizer.zero_grad()
        F.mse_loss(torch.stack(outputs), targets).backward()
        optimizer.step()
        hidden = hidden.clone()


@wrong("gradient")
def detached_each_step(
    cell: nn.Module, optimizer: Optimizer, chunks: list[tuple[Tensor, Tensor]], hidden: Tensor
) -> None:
    """The graph is cut at every time step, so the cell cannot learn to remember anything."""
    for inputs, targets in chunks:
        outputs = []
        for x in inputs:
            hidden = cell(x, hidden.detach())
            outputs.append(hidden)
        optimizer.zero_grad()
        F.mse_loss(torch.stack(outputs), targets).backward()
        optimizer.step()


@wrong("gradient")
def forgets(
    cell: nn.Module, optimizer: Optimizer, chunks: list[tuple[Tensor, Tensor]], hidden: Tensor
) -> None:
    """Each chunk starts from zeros, so the model loses its memory at every boundary."""
    for inputs, targets in chunks:
        outputs = []
        for x in inputs:
            hidden = cell(x, hidden)
            outputs.append(hidden)
        optimizer.zero_grad()
        F.mse_loss(torch.stack(outputs), targets).backward()
        optimizer.step()
        hidden = torch.zeros_like(hidden)
