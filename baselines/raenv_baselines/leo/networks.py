"""The network of DRA and DCRA."""

import itertools
from collections.abc import Sequence

import torch
from torch import nn


class PowerMlp(nn.Module):
    def __init__(self, lags: int, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise((lags, *widths)):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Linear(widths[-1], classes))

    def forward(self, zones: torch.Tensor) -> torch.Tensor:
        return self.layers(zones.square().mean(dim=1))
