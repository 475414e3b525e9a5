from torch import Tensor, nn

from grader.authoring import Case, Dice, Exercise


def unroll_states(cell: nn.Module, inputs: Tensor, start: Tensor) -> Tensor:
    """Return every hidden state, `start` first, as one [steps + 1, batch, hidden] tensor.

    Each state is cell(x, the state before). Gradient flows back through all steps, to `start`.
    """
    states = start.new_zeros(len(inputs) + 1, *start.shape)
    states[0] = start
    for t, x in enumerate(inputs):
        states[t + 1] = cell(x, states[t])
    return states


def case(dice: Dice) -> Case:
    features, hidden, batch = dice.size(2, 4), dice.size(3, 5), dice.size(2, 3)
    cell = dice.module(nn.RNNCell(features, hidden))
    inputs = dice.tensor(dice.size(2, 5), batch, features, grad=True)
    start = dice.tensor(batch, hidden, scale=0.5, grad=True)
    return Case({"cell": cell, "inputs": inputs, "start": start})


EXERCISE = Exercise(
    unroll_states,
    case,
    hints=[
        "The cell saves the state that you hand it. Whose memory is `states[t]`?",
        "Writing into the buffer is fine, and so is reading from it. The fault is a saved view of "
        "a buffer that has writes still to come.",
        "Append each state to a Python list, and `torch.stack` the list at the end.",
    ],
)
