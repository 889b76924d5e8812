"""Networks from (n, antennas, lags) magnitudes to (n, K + 1) logits."""

import torch
from torch import nn


def build_paper_cnn(antennas: int, lags: int, classes: int) -> nn.Module:
    """Build the CNN of Fig. 5. Table III's parameter counts need the pooling that the text omits.

    Args:
        antennas, lags: the shape of a zone.
        classes: K + 1.
    """
    return nn.Sequential(
        nn.Conv1d(antennas, 16, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Conv1d(16, 32, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.Flatten(),
        nn.Linear(32 * (lags // 4), classes),
    )


class SetNet(nn.Module):
    """Treats the antennas as a set, so their order and number do not matter.

    The UEs at one lag show in how its magnitude varies across antennas: one gives nearly the
    same at all of them, and more give ever more Rayleigh-like values. So each lag is summed up
    by statistics across antennas, shared layers read those, and the lags are added up.
    """

    STATISTICS = 6

    def __init__(self, classes: int, width: int = 24) -> None:
        super().__init__()
        self.per_lag = nn.Sequential(
            nn.Linear(self.STATISTICS, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.head = nn.Sequential(nn.Linear(width, 32), nn.SiLU(), nn.Linear(32, classes))

    def forward(self, zones: torch.Tensor) -> torch.Tensor:
        mean = zones.mean(dim=1)
        deviation = zones - mean[:, None]
        statistics = [
            mean,
            2 * deviation.square().mean(dim=1).sqrt(),
            zones.square().mean(dim=1).sqrt(),
            torch.log(zones + 0.1).mean(dim=1),
            zones.amax(dim=1),
            zones.amin(dim=1),
        ]
        return self.head(self.per_lag(torch.stack(statistics, dim=-1)).sum(dim=1))
