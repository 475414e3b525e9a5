"""The capstone's weights and data. The computation is the learner's."""

import torch
from torch import Tensor, nn

PAD = 0


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))


class TinyTransformer(nn.Module):
    """Only the layers. The training code says how they are used."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.distance_net = nn.Sequential(
            nn.Linear(1, width), nn.Tanh(), nn.Linear(width, 1, bias=False)
        )
        self.lower, self.upper = Block(width), Block(width)
        self.head = nn.Linear(width, vocabulary)


def echo_batch(rows: int = 32, length: int = 12, vocabulary: int = 10) -> Tensor:
    """Each row repeats three random tokens. Some rows stop early, and are filled up with PAD."""
    tokens = torch.randint(1, vocabulary, (rows, 3)).repeat(1, length)[:, :length]
    ends = torch.randint(length - 3, length + 1, (rows, 1))
    return tokens.masked_fill(torch.arange(length) >= ends, PAD)
