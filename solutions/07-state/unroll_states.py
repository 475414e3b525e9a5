import torch
from torch import Tensor, nn

from grader.authoring import right, wrong


def unroll_states(cell: nn.Module, inputs: Tensor, start: Tensor) -> Tensor:
    """Keep the states in a list, where each is a tensor of its own, and stack them once."""
    states = [start]
    for x in inputs:
        states.append(cell(x, states[-1]))
    return torch.stack(states)


@right
def write_only(cell: nn.Module, inputs: Tensor, start: Tensor) -> Tensor:
    """Keep the buffer, but only write to it. The state travels in a variable."""
    states = start.new_zeros(len(inputs) + 1, *start.shape)
    states[0] = hidden = start
    for t, x in enumerate(inputs):
        hidden = cell(x, hidden)
        states[t + 1] = hidden
    return states


@right
def read_a_copy(cell: nn.Module, inputs: Tensor, start: Tensor) -> Tensor:
    """Clone the row that you read, so that the cell saves the clone."""
    states = start.new_zeros(len(inputs) + 1, *start.shape)
    states[0] = start
    for t, x in enumerate(inputs):
        states[t + 1] = cell(x, states[t].clone())
    return states


@wrong("stale")
def write_a_copy(cell: nn.Module, inputs: Tensor, start: Tensor) -> Tensor:
    """The assignment copies already. It is the row that the cell reads that is at risk."""
    states = start.new_zeros(len(inputs) + 1, *start.shape)
    states[0] = start
    for t, x in enumerate(inputs):
        states[t + 1] = cell(x, states[t]).clone()
    return states


@wrong("gradient")
def detached_state(cell: nn.Module, inputs: Tensor, start: Tensor) -> Tensor:
    """Each step treats the state before it as a constant, so nothing is learned across time."""
    states = [start]
    for x in inputs:
        states.append(cell(x, states[-1].detach()))
    return torch.stack(states)
