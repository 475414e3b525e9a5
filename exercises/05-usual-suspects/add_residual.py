from torch import Tensor, nn

from grader.authoring import Case, Dice, Exercise


def add_residual(branch: nn.Module, x: Tensor) -> Tensor:
    """Return the sum of x and branch(x), leaving x as it was. Any activation may end the branch."""
    x += branch(x)
    return x


def case(dice: Dice) -> Case:
    width = dice.size(3, 6)
    last = dice.cycle(nn.Identity(), nn.Tanh(), nn.GELU(), nn.Sigmoid())
    branch = dice.module(nn.Sequential(nn.Linear(width, width), last))
    return Case({"branch": branch, "x": dice.tensor(dice.size(2, 5), width, grad=True)})


EXERCISE = Exercise(
    add_residual,
    case,
    hints=[
        "The branch starts with a Linear layer. What does that need for its weight's gradient?",
        "The branch saves `x`, and may save its own result too. So neither is safe to add into.",
        "Use `+`, which puts the sum in a third tensor.",
    ],
    points=1,
)
