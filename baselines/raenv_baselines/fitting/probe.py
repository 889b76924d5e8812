"""A checksum of behaviour, which ties a bundled fit to the protocol that it was fitted on.

It comes from a short seeded run with random actions. Renaming or moving code leaves it unchanged,
while an edit that changes an observation, a reward, the traffic or the rule's actions changes it.
The run uses a reduced system and plain Python, so it needs no kernel.
"""

import numpy as np

from raenv.core.records import NEVER, TRAFFIC_CHUNK
from raenv.core.system import System
from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.policies.policy import Context, Policy
from raenv.utils.caching import Arrays
from raenv.utils.seeds import derive_fitting_seed

_SLOT_COUNT, _TRAFFIC_SLOTS, _SAMPLE_COUNT = 14, 4_000, 64
_INITIAL_UE_COUNT, _MAX_ARRIVALS_PER_SLOT = 24, 2
# With these values, a few UEs collide, retry, give up, expire and meet each limit in a few slots.
_REDUCED_SETTINGS = {
    "preambles": 6,
    "pilots": 3,
    "max_grants": 2,
    "max_ues": 12,
    "max_attempts": 2,
    "control_period_slots": 2,
    "slot_ms": 20,
    "deadline_ms": 120,
    "barring_ms": 40,
    "pass_ms": 240,
    "hot_spot_ms": 240,
}


class _RecordingRandomPolicy(Policy):
    oracle = True

    def __init__(self, task: System) -> None:
        super().__init__(task)
        self._rng = np.random.default_rng(0)
        self.observations: list[np.ndarray] = []
        self.true_states: list[np.ndarray] = []

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        self.observations.append(observations)
        self.true_states.append(context.truths.copy())
        units = self._rng.random((len(observations), self.task.actions.slot_values))
        return self.task.actions.from_units(units)


def _compute_checksum(values: np.ndarray) -> float:
    """Project `values` on a fixed random direction. Unlike a hash, this tolerates rounding."""
    weights = np.random.default_rng(0).standard_normal(values.size)
    return float(values.ravel() @ weights / np.sqrt(max(values.size, 1)))


def probe_task(task: System) -> Arrays:
    """Run `task` briefly. Return its `checksums`, and sample `observations` and `true_states`."""
    fixed_settings = {*task.settings.find_unused()}
    if task.class_names:  # the classes reserve resources by number
        fixed_settings |= {"preambles", "pilots"}
    original_values = {
        name: value
        for name in _REDUCED_SETTINGS
        if name not in fixed_settings and (value := getattr(task.settings, name, None))
    }
    overrides = {name: _REDUCED_SETTINGS[name] for name in original_values}
    policy, seeds = (
        _RecordingRandomPolicy(task.with_settings(**overrides)),
        [derive_fitting_seed(0)],
    )
    # Under orbits, a run starts a window earlier, which lasts minutes for devices in real time.
    options = {"as_python": True, "without_gaps": task.settings.device_total > 0}
    simulator = make_policy_simulator(policy, seeds, range(NEVER), **options)
    simulator.set_max_arrivals(_MAX_ARRIVALS_PER_SLOT)
    simulator.restart([0])
    simulator.inject_overload([0], 2, _INITIAL_UE_COUNT)
    totals = []
    for _ in iter_steps(policy, simulator, seeds):
        totals.append(simulator.batch.counters[1][["reward", "sent", "occupancy"]].item(0))
        if simulator.batch.states["slot"].item(0) >= _SLOT_COUNT:
            break
    arrival_counts = [
        arrivals.draw_chunk(first_slot)
        for arrivals in task.arrivals(seeds[0])
        for first_slot in range(0, _TRAFFIC_SLOTS, TRAFFIC_CHUNK)
    ]
    observations, true_states = map(np.concatenate, (policy.observations, policy.true_states))
    results = (
        observations,
        *np.transpose(totals),
        np.array(arrival_counts),
        np.log([*original_values.values()]),
    )
    rows = np.linspace(0, len(observations) - 1, _SAMPLE_COUNT, dtype=int)
    return {
        "checksums": np.array([_compute_checksum(values) for values in results]),
        "observations": observations[rows],
        "true_states": true_states[rows],
    }


def probe_policy(policy: Policy, task_probe: Arrays) -> list[float]:
    """Return the checksums of `task_probe`, and one of `policy`'s actions on its observations."""
    context = Context()
    context.episode_start = np.zeros(_SAMPLE_COUNT, bool)
    context.truths = task_probe["true_states"]
    # The second step shows how a rule updates its state.
    actions = np.array([policy.decide(task_probe["observations"], context) for _ in range(2)])
    return np.round([*task_probe["checksums"], _compute_checksum(actions)], 6).tolist()


def match_checksums(stored: list[float], current: list[float]) -> bool:
    """Compare two results of `probe_policy`, up to the rounding errors of another machine."""
    return len(stored) == len(current) and np.allclose(stored, current, rtol=1e-6, atol=2e-5)
