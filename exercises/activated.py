"""A network that is handed its activation, and relies on it to work in place."""

from collections.abc import Callable

from torch import Tensor, nn


class Network(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.head = nn.Linear(width, 1)

    def forward(self, x: Tensor, activate_: Callable[[Tensor], object]) -> Tensor:
        for layer in self.layers:
            x = layer(x)
            activate_(x)  # Its result is not used: it must change x itself.
        return self.head(x)
