"""Training a detector's network."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from raenv.leo.detectors.recipes import Recipe
from raenv.utils.progress import track_progress
from raenv.utils.torch_tools import use_float32_cpu_defaults, use_seed

_SEED = 20_001


def train_network(
    build: Callable[[], nn.Module],
    zones: np.ndarray,
    classes: np.ndarray,
    recipe: Recipe,
    label: str,
) -> nn.Module:
    """Minimise the cross-entropy (9) with Adam, from a fixed seed."""
    steps = recipe.epochs * -(-recipe.samples // recipe.batch)
    inputs, targets = torch.from_numpy(zones), torch.from_numpy(classes)
    with (
        use_seed(_SEED),
        use_float32_cpu_defaults(),
        torch.enable_grad(),
        track_progress(f"Training {label}", steps) as advance,
    ):
        network = build()
        optimizer = torch.optim.Adam(network.parameters(), recipe.learning_rate, fused=True)
        schedule = recipe.one_cycle and torch.optim.lr_scheduler.OneCycleLR(
            optimizer, recipe.learning_rate, total_steps=steps, pct_start=0.15
        )
        for _ in range(recipe.epochs):
            for rows in torch.randperm(recipe.samples).split(recipe.batch):
                optimizer.zero_grad()
                nn.functional.cross_entropy(network(inputs[rows]), targets[rows]).backward()
                optimizer.step()
                if schedule:
                    schedule.step()
                advance(1)
    return network.eval()
