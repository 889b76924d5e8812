"""Upper bounds on the reward. The manual's page on the benchmark derives them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raenv.catalog.registry import (
    CHANNEL,
    CONSTELLATION,
    IOT,
    IOT_UE,
    LEO_UE,
    MIMO,
    MIMO_STATION,
    SATELLITE,
)
from raenv.core.records import NEVER
from raenv.core.system import System
from raenv.iot.systems import IotSystem
from raenv.leo.base import LeoSystem
from raenv.leo.geometry import compute_round_trip_ms
from raenv.leo.records import ADMITTED
from raenv.traffic.models.base import TrafficModel
from raenv.traffic.models.bursts import Burst
from raenv.traffic.models.by_device import Periodic
from raenv.traffic.models.modulated import Alarms, Wave
from raenv.traffic.models.steady import Steady
from raenv.utils.errors import UsageError
from raenv_baselines.benchmark import channel_bounds


def compute_reward_bound(task: System) -> float:
    """Return an upper bound on the long-run expectation of `compare`'s `reward`."""
    if task.settings.reward_fn is not None:
        raise UsageError("No bound is known for a reward_fn; expected reward_fn=None.")
    if task.id not in _BOUND_FUNCTIONS:
        raise UsageError(
            f"No bound is known for {task.id}; expected one of {list(_BOUND_FUNCTIONS)}."
        )
    return float(_BOUND_FUNCTIONS[task.id](task))


def _compute_leo_bound(task: LeoSystem) -> float:
    """Assume that each UE is admitted at its first attempt, over the shortest round trip."""
    if preamble_count := task.settings.two_step_preambles:
        raise UsageError(f"No bound is known for two_step_preambles={preamble_count}; expected 0.")
    rtt_ms = task.pass_geometry["rtt_ms"].min()
    if task.settings.has_orbits:
        rtt_ms = task.coverage.rtt_range_ms[0]
    elif task.settings.footprint_km:  # no UE is nearer than the point below the satellite
        rtt_ms = min(rtt_ms, compute_round_trip_ms(task.settings.altitude_km))
    min_delay_ms = 2 * rtt_ms + task.config_values()["feedback_ms"][ADMITTED]
    max_ue_reward = max(1 - min_delay_ms / task.settings.delay_scale_ms, 0)
    return max_ue_reward * _compute_weighted_load(task)


def _compute_iot_bound(task: IotSystem) -> float:
    """Assume that each UE is admitted at its first attempt, with the least energy."""
    settings = task.settings
    min_delay_ms = settings.slot_ms + task.rtt_range_ms[0]
    # A replica replaces receive time, so at a low power level more replicas cost less.
    excess_mw = settings.tx_power_mw * task.level_powers.min() - settings.rx_power_mw
    excess_uj = min(excess_mw, excess_mw * settings.max_replicas) * settings.replica_duration_ms
    min_energy_mj = (settings.rx_power_mw * min_delay_ms + excess_uj) / 1000
    min_energy_mj += settings.gnss_fix_mj
    min_cost = min_delay_ms / settings.delay_scale_ms + min_energy_mj / settings.energy_scale_mj
    load = _compute_weighted_load(task)
    # With one satellite, each admitted UE is decoded on a resource of its own.
    if not (settings.compares_powers or settings.has_orbits):
        load = min(load, max(ue_class.weight for ue_class in task.classes))
    return max(1 - min_cost, 0) * load


def _compute_weighted_load(task: System) -> float:
    """Return the mean arrivals per slot and resource, each weighted by its class."""
    by_class = zip(task.classes, task.traffic.sources, strict=True)
    loads = [ue_class.weight * _compute_mean_load(task, source) for ue_class, source in by_class]
    return sum(loads) / task.resources


def _compute_mimo_bound(task: System) -> float:
    """Assume that every UE is admitted, up to one for each pilot and slot."""
    source = task.traffic.sources[0]
    is_supported = not task.settings.ue_classes and task.settings.step3_receiver == "collision"
    if not (is_supported and isinstance(source, Steady)):
        raise UsageError(
            f"No bound is known for {source.describe(task.settings)}, "
            f"ue_classes={task.class_names} and step3_receiver={task.settings.step3_receiver!r}; "
            "expected steady traffic, no "
            "classes and 'collision'."
        )
    low, high = np.array(source.settings.load_range) / task.resources
    if high <= 1 or low >= 1:
        return min((low + high) / 2, 1)
    # The mean of min(load, 1) over the range.
    return 1 - (1 - low) ** 2 / (2 * (high - low))


def _compute_mean_load(task: System, source: TrafficModel) -> float:
    """Return the mean arrivals per slot of one class's traffic `source`."""
    settings, spans_episode = source.settings, source.slots == task.traffic.slots
    low, high = settings.load_range
    if isinstance(source, Burst) and spans_episode:
        return source.count_arrivals() / source.slots
    if isinstance(source, Steady | Wave):
        return (low + high) / 2
    if isinstance(source, Periodic):
        return source.get_peak_load()
    if isinstance(source, Alarms) and source.slots == NEVER:
        return low + (high - low) * settings.alarm_ms / settings.alarm_period_ms
    raise UsageError(
        f"No bound is known for {source.describe(settings)}; expected steady, wave or periodic "
        "traffic, endless alarms, or a burst that spans the episode."
    )


_BOUND_FUNCTIONS: dict[str, Callable[[Any], float]] = {
    **dict.fromkeys((SATELLITE, LEO_UE, CONSTELLATION), _compute_leo_bound),
    **dict.fromkeys((MIMO, MIMO_STATION), _compute_mimo_bound),
    **dict.fromkeys((IOT, IOT_UE), _compute_iot_bound),
    CHANNEL: channel_bounds.compute_reward_bound,
}
