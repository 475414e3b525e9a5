import torch
from torch import Tensor, nn


class Forecaster(nn.Module):
    def __init__(self, window: int, steps: int, series: int) -> None:
        super().__init__()
        self.linear = nn.Linear(window * series, steps * series)
        self.steps, self.series = steps, series

    def forward(self, x: Tensor) -> Tensor:
        y = self.linear(x.flatten(1))
        y = y.reshape(-1, self.steps, self.series)
        return torch.tanh(y)
