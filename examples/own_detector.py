"""Train your own collision classifier, and run it end to end beside the paper's CNN.

python examples/own_detector.py [SAMPLES]
"""

import sys

import torch
from torch import nn

import raenv

samples = int(sys.argv[1]) if sys.argv[1:] else 400_000


class SortedAntennas(nn.Module):
    """From (n, antennas, lags) to (n, K + 1). Sorting hides the antennas' arbitrary order."""

    def __init__(self):
        super().__init__()
        self.per_lag = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 7))

    def forward(self, zones):
        by_lag = zones.sort(dim=1).values.transpose(1, 2)
        return self.head(self.per_lag(by_lag).sum(dim=1))


torch.manual_seed(0)
zones, classes = map(torch.from_numpy, raenv.dataset("LeoRach-v0", samples))
detector = SortedAntennas()
optimizer = torch.optim.Adam(detector.parameters(), 3e-3)
for _ in range(4):
    for rows in torch.randperm(samples).split(256):
        optimizer.zero_grad()
        nn.functional.cross_entropy(detector(zones[rows]), classes[rows]).backward()
        optimizer.step()

for name, candidate in {"the paper's CNN": "cnn", "the custom detector": detector}.items():
    print(f"Accuracy of {name}: {raenv.confusion(candidate).diagonal().mean():.3f}")

agents = ["cnn-p-star", raenv.Agent("p-star", name="custom + P*", detector=detector)]
table = raenv.compare("LeoRach-v0", agents, baseline="cnn-p-star")
print(table[["agent", "delay_ms", "delay_ms_diff", "delay_ms_diff_ci", "pusch_utilization"]])

observations, labels = raenv.dataset("CrowdedMimo-v0", 10_000)
print(f"Massive-MIMO samples: {observations.shape}; {labels.mean():.1%} are the strongest UE")
