"""A classical rule for the massive-MIMO base station: estimate the load, and limit the attempts."""

from typing import cast

import numpy as np

from raenv.catalog.registry import MIMO_STATION
from raenv.core.device_classes import get_pool_suffixes
from raenv.core.system import System
from raenv.mimo.systems import CrowdedMimoBs
from raenv.policies.policy import Context
from raenv.utils.errors import UsageError
from raenv_baselines.fitting.policies import ParameterRange, TunedRule

_LOADS = np.geomspace(0.02, 200, 40)  # UEs on a pilot
_SAMPLE_COUNT, _SEED = 4_000, 30_004


def estimate_energy_by_load(task: CrowdedMimoBs) -> np.ndarray:
    """Estimate the mean observed pilot energy at each of `_LOADS`, by Monte Carlo."""
    rng, cell = np.random.default_rng(_SEED), task.cell
    strengths = cell.placements["gain"] * cell.placements["power"] * task.resources
    received = 1.0 + rng.choice(cell.uplink_interference, _SAMPLE_COUNT)
    means = []
    for load_increment in np.diff(_LOADS, prepend=0):
        pilots = np.arange(_SAMPLE_COUNT).repeat(rng.poisson(load_increment, _SAMPLE_COUNT))
        received = received + np.bincount(pilots, rng.choice(strengths, len(pilots)), _SAMPLE_COUNT)
        means.append(np.log10(received / (1 + task.mean_interference)).mean())
    return np.array(means)


class DynamicLimit(TunedRule):
    """Allows 1 + scale/(load − capacity) attempts, for the estimated new UEs per pilot.

    The pilot energy gives the contenders, and Step 3 their success probability. With the current
    limit, those give the mean attempts per UE, and so the arrival rate.
    """

    ids = (MIMO_STATION,)
    parameter_ranges = {
        "capacity": ParameterRange(0.1, 2, 0.7),
        "scale": ParameterRange(0.1, 10, 1),
        "gain": ParameterRange(0.003, 1, 0.03),
    }
    rule_controls = ("attempts",)

    def _initialize(self, task: System) -> None:
        if "attempts" not in task.settings.controls:
            raise UsageError(f"it needs 'attempts' among controls={task.settings.controls}.")
        super()._initialize(task)
        names, pools = list(task.bounds), task.settings.pools
        suffixes = {
            member: suffix
            for pool, suffix in zip(pools, get_pool_suffixes(task.settings), strict=True)
            for member in pool.members
        }
        self._energy_indices, self._decoded_indices = (
            [names.index(stem + suffixes[member]) for member in sorted(suffixes)]
            for stem in ("lasting_energy", "lasting_decoded")
        )
        self._limit_indices = [
            i for i, name in enumerate(names) if name.startswith("attempt_limit")
        ]
        self._max_limit = task.config_values()["max_attempt_limit"]
        self._energies = estimate_energy_by_load(cast(CrowdedMimoBs, task))

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        capacity, scale, gain = (value[:, None] for value in self.values.values())
        contenders = np.interp(observations[:, self._energy_indices], self._energies, _LOADS)
        success_rate = np.clip(observations[:, self._decoded_indices] / contenders, 1e-3, 1)
        limit = observations[:, self._limit_indices] * self._max_limit
        arrivals = contenders * success_rate / (1 - (1 - success_rate) ** limit)
        load = 0 if context.state is None else context.state * ~context.episode_start[:, None]
        context.state = load + gain * (arrivals - load)
        excess_load = np.maximum(context.state - capacity, 1e-6)
        retry_limit = np.minimum(scale / excess_load, self._max_limit - 1)
        units = self.units.repeat(len(observations) // len(self.units), axis=0)
        units[:, self.task.actions.columns["attempts"]] = retry_limit / max(self._max_limit - 1, 1)
        return self.task.actions.from_units(units)
