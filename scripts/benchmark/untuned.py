"""Models that no rule or limit of the default was tuned on, at T = 8 with ten replicas."""

from argparse import Namespace

import generic
import torch
from racing import race, table
from speed import ours
from torch import Tensor, nn

import bistable as bs

WIDTH = 192


class Transformer(nn.Module):
    """Two encoder layers, on the four quarters of a digit."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Conv2d(1, WIDTH, 14, stride=14), nn.Linear(WIDTH, 10)
        self.places = nn.Parameter(0.02 * torch.randn(4, WIDTH))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True)
                for _ in range(2)
            )
        )

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embed(images).flatten(2).mT + self.places
        return self.head(self.layers(tokens).mean(dim=1))


class Residual(nn.Module):
    """Three residual blocks with batch normalization and dropout."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.head = nn.Linear(784, WIDTH), nn.Linear(WIDTH, 10)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm1d(WIDTH), nn.SiLU(), nn.Dropout(0.1), nn.Linear(WIDTH, WIDTH)
            )
            for _ in range(3)
        )

    def forward(self, images: Tensor) -> Tensor:
        hidden = self.first(images.flatten(1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden)


MODELS = {"a transformer": Transformer, "a residual MLP": Residual, "LeNet-5": bs.LeNet}


def report(options: Namespace) -> None:
    columns = {}
    for name, model in MODELS.items():
        plain, own = (generic.tsgd(model, bs.mnist10k(), T=8, repeats=5) for _ in range(2))
        unrolled, default = ours(plain, bs.Unrolled()), generic.by_default(own)
        race({"`unrolled`": unrolled, "the default": default}, options.rounds)
        columns[name] = {
            "`unrolled`": f"{unrolled.ms:.1f} ms",
            "the default": f"{unrolled.ms / default.ms:.2f}×",
            "which computes by": own.hypergradient.computed_by,
        }
    table("Speed per replica", columns)
