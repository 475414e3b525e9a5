import torch

from grader.authoring import Quiz


def through_detach() -> None:
    """`.detach()` shares the version counter as well as the memory, so the write is counted."""
    y = torch.ones(3, requires_grad=True).sigmoid()
    y.detach().clamp_(max=0.5)
    y.sum().backward()


def through_data() -> None:
    """Sigmoid saved `y`, and the write was counted on another counter."""
    y = torch.ones(3, requires_grad=True).sigmoid()
    y.data.clamp_(max=0.5)
    y.sum().backward()


def data_after_backward() -> None:
    """Backward has finished with `y`. This write would be just as harmless if it were counted."""
    y = torch.ones(3, requires_grad=True).sigmoid()
    y.sum().backward()
    y.data.clamp_(max=0.5)


def refill_the_array() -> None:
    """`from_numpy` shares the array's memory, and the product saved `batch`."""
    array = torch.ones(3, device="cpu").numpy()
    batch = torch.from_numpy(array)
    loss = (torch.ones(3, device="cpu", requires_grad=True) * batch).sum()
    array[:] = 5
    loss.backward()


EXERCISE = Quiz(
    "predict_silence",
    ask='Does each program run correctly, raise, or run on overwritten values ("silent")?',
    choices=["runs", "raises", "silent"],
    questions=[through_detach, through_data, data_after_backward, refill_the_array],
    hints=[
        "Ask two things. Does the write land on a tensor that backward still needs? Is it counted?",
        "Needed and counted raises. Needed and not counted is silent. Not needed just runs.",
        "Only one of `.detach()`, `.data` and NumPy shares the tensor's version counter.",
    ],
)
