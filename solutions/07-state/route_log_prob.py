import torch
from torch import Tensor

from grader.authoring import right, wrong


def route_log_prob(scores: Tensor, route: list[int]) -> Tensor:
    """Give each step its own copy of the mask."""
    visited = torch.zeros_like(scores[0], dtype=torch.bool)
    total = scores.new_zeros(())
    for step, city in enumerate(route):
        allowed = scores[step].masked_fill(visited.clone(), -torch.inf)
        total = total + allowed.log_softmax(dim=0)[city]
        visited[city] = True
    return total


@right
def add_a_penalty(scores: Tensor, route: list[int]) -> Tensor:
    """Mask by adding minus infinity. Addition saves nothing, so the penalty can be edited
    freely.
    """
    penalty = torch.zeros_like(scores[0])
    total = scores.new_zeros(())
    for step, city in enumerate(route):
        total = total + (scores[step] + penalty).log_softmax(dim=0)[city]
        penalty[city] = -torch.inf
    return total


@wrong("stale")
def clone_the_scores(scores: Tensor, route: list[int]) -> Tensor:
    """The scores were never written to. The mask was."""
    visited = torch.zeros_like(scores[0], dtype=torch.bool)
    total = scores.new_zeros(())
    for step, city in enumerate(route):
        allowed = scores[step].clone().masked_fill(visited, -torch.inf)
        total = total + allowed.log_softmax(dim=0)[city]
        visited[city] = True
    return total


@wrong("no-gradient")
def through_data(scores: Tensor, route: list[int]) -> Tensor:
    """Every step's backward sees the final mask, so no city on the route gets any gradient."""
    visited = torch.zeros_like(scores[0], dtype=torch.bool)
    total = scores.new_zeros(())
    for step, city in enumerate(route):
        allowed = scores[step].masked_fill(visited, -torch.inf)
        total = total + allowed.log_softmax(dim=0)[city]
        visited.data[city] = True
    return total


@wrong("value")
def never_marked(scores: Tensor, route: list[int]) -> Tensor:
    """Nothing is ever masked, so cities already visited still take a share of the probability."""
    visited = torch.zeros_like(scores[0], dtype=torch.bool)
    total = scores.new_zeros(())
    for step, city in enumerate(route):
        allowed = scores[step].masked_fill(visited, -torch.inf)
        total = total + allowed.log_softmax(dim=0)[city]
        visited.clone()[city] = True
    return total
