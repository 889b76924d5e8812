"""Scoring of many candidate parameter vectors at once, on seeds that evaluation never uses.

All candidates of a batch get the same traffic. The batch is split into shards that run in threads.
No environment depends on another, so the rewards do not depend on the number of shards.
"""

import copy
import itertools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import joblib
import numba
import numpy as np

from raenv.compiler.compiling import is_enabled
from raenv.core.records import NEVER
from raenv.core.system import System
from raenv.engine.binding import SlotError
from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.evaluation.stationarity import subtract_counters
from raenv.policies.policy import Context, Policy
from raenv.utils.seeds import derive_fitting_seed
from raenv_baselines.fitting import cost
from raenv_baselines.fitting.measurements import Measurements, compute_scores, estimate_violations

type WorkCallback = Callable[[float], None]

_FIRST_SEED_INDEX = 1 << 80
_OVERLOAD_SLOTS, _OVERLOAD_PROBABILITY = 24, 0.25
_MAX_WARMUP_SLOTS = 20_000
# For time-dependent traffic, which cannot wait for a candidate to warm up.
_FIXED_WINDOW = range(500, 2500)
# Two standard deviations of a reward difference on one resource in one slot, over the reward.
_RELATIVE_NOISE = 5


class ParametricPolicy(Policy):
    """A policy with a parameter vector. During a fit, each environment has its own."""

    parameters: np.ndarray  # (1 or environments, values)
    # Whether an environment's actions are exactly the same in a batch of any size.
    is_batch_invariant: ClassVar[bool] = True
    # Whether its parameters are settings, so that each candidate needs its own simulator.
    fits_settings: ClassVar[bool] = False

    def set_parameters(self, parameters: np.ndarray) -> None:
        """Store `parameters`. A subclass may precompute here what every step needs."""
        self.parameters = parameters

    def make_candidate_task(self) -> System:
        """Return the task on which `parameters` are measured. With `fits_settings` it has them."""
        return self.task

    def get_parameter_rows(self, context: Context) -> np.ndarray | int:
        """Return the row of `parameters` for each observation, or 0 if there is one row."""
        return 0 if len(self.parameters) == 1 else context.environments()

    def broadcast_parameter_rows(self, context: Context, observation_count: int) -> np.ndarray:
        """Return `get_parameter_rows` as an array of length `observation_count`."""
        return self.get_parameter_rows(context) + np.zeros(observation_count, int)


class CandidateEvaluator:
    """Scores candidate parameters of `policy`, on new seeds in each call.

    Args:
        stage: selects a range of seeds, so that successive searches share none.
        report_work: is called with the `work_seconds` of each batch.
        injects_overload: whether some environments start with an overload.

    Attributes:
        work_seconds: the work done so far, according to `cost`.
        history: each batch of candidates so far, with its measurements.
    """

    def __init__(
        self,
        policy: ParametricPolicy,
        stage: int = 0,
        report_work: WorkCallback | None = None,
        injects_overload: bool = True,
    ) -> None:
        self._policy, self._report_work = policy, report_work
        self._seed_indices = itertools.count(_FIRST_SEED_INDEX + (stage << 32))
        task = policy.task
        has_burst = make_policy_simulator(policy, [0], _FIXED_WINDOW).measured != _FIXED_WINDOW
        self._is_stationary = not (has_burst or task.traffic.has_function or task.has_gaps)
        self._window = _FIXED_WINDOW
        if task.has_gaps:  # a warm-up cannot be detected in a backlog that rises in each gap
            slot_count = cost.round_to_periods(task, len(_FIXED_WINDOW))
            self._window = range(_FIXED_WINDOW.start, _FIXED_WINDOW.start + slot_count)
        self.work_seconds, self._injects_overload = 0.0, injects_overload
        self.history: list[tuple[np.ndarray, Measurements]] = []

    def evaluate(
        self, candidates: np.ndarray, env_count: int = 1, length_factor: int = 1
    ) -> np.ndarray:
        """Return the rewards of `measure`, with a penalty if the task has constraints."""
        self.measure(candidates, env_count, length_factor)
        return compute_scores([measurements for _, measurements in self.history])

    def measure(
        self, candidates: np.ndarray, env_count: int = 1, length_factor: int = 1
    ) -> Measurements:
        """Measure each row of `candidates` over `env_count` environments.

        `length_factor` multiplies the minimum warm-up and the measured slots.
        """
        seed_indices = list(itertools.islice(self._seed_indices, env_count))
        window = range(NEVER) if self._is_stationary else self._window
        batch = _CandidateBatch(self._policy, candidates, seed_indices, window)
        if self._is_stationary:
            try:
                measurements = batch.measure_steady_state(length_factor, self._injects_overload)
            except SlotError:  # a user's system may have capacity only for its own traffic
                self._injects_overload = False
                batch = _CandidateBatch(self._policy, candidates, seed_indices, window)
                measurements = batch.measure_steady_state(length_factor, False)
        else:
            measurements, _ = batch.run_until(batch.final_slot)
        self.history.append((candidates, measurements))
        self.work_seconds += batch.work_seconds
        if self._report_work:
            self._report_work(batch.work_seconds)
        return measurements


def _choose_shard_count(policy: ParametricPolicy, env_count: int) -> int:
    """Choose the number of threads for a batch of `env_count` environments."""
    task = policy.task
    calls_python = task.settings.reward_fn or task.settings.features or task.traffic.has_function
    if calls_python or task.is_slow or not (is_enabled() and policy.is_batch_invariant):
        return 1
    slot_count, episode_seconds = cost.estimate_episode_cost(task)
    # n threads divide the kernel's time by n, and multiply the time under the GIL by n.
    optimum = round(math.sqrt(env_count * episode_seconds / slot_count / cost.STEP_SECONDS))
    # In a worker, joblib sets numba's thread count to that worker's share of the cores.
    core_count = min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    return max(1, min(optimum, env_count // 2, core_count))


def _split_batch(policy: ParametricPolicy, candidate_count: int, seed_count: int) -> list[slice]:
    """Return the environments of each shard, in a batch in candidate-major order."""
    env_count = candidate_count * seed_count
    if policy.fits_settings:
        return [slice(first, first + seed_count) for first in range(0, env_count, seed_count)]
    shard_count = _choose_shard_count(policy, env_count)
    return [slice(first, None, shard_count) for first in range(shard_count)]


class _Shard:
    """The environments at `rows` of a batch, with their own simulator and copy of the policy."""

    def __init__(
        self,
        policy: ParametricPolicy,
        rows: slice,
        parameters: np.ndarray,
        seeds: list[int],
        load_levels: list[float],
        window: range,
    ) -> None:
        policy, seeds = copy.copy(policy), seeds[rows]
        policy.set_parameters(parameters[rows])
        policy.task = policy.make_candidate_task()
        self.rows, self.step_count = rows, 0
        self.simulator = make_policy_simulator(policy, seeds, window)
        self.simulator.restart(range(len(seeds)), load_levels[rows])
        self._steps = iter_steps(policy, self.simulator, seeds)

    def run_until(self, slot: int, is_active: np.ndarray) -> None:
        """Step until `slot`, or until every episode ends. `is_active` covers the whole batch."""
        if not is_active[self.rows].any():
            return
        slots, env_index = self.simulator.batch.states["slot"], int(is_active[self.rows].argmax())
        for self.step_count in self._steps:  # noqa: B020
            # With gaps, the environments are at different slots.
            if slots.item(env_index) >= slot and not (
                self.simulator.batch.gaps and slots.min() < slot
            ):
                break


class _CandidateBatch:
    """An environment for each pair of a candidate and a seed, in candidate-major order."""

    def __init__(
        self,
        policy: ParametricPolicy,
        candidates: np.ndarray,
        seed_indices: list[int],
        window: range,
    ) -> None:
        self._task, self._seed_count = policy.task, len(seed_indices)
        self._rng = np.random.default_rng(seed_indices[0])
        self._is_active = np.ones(len(candidates), bool)
        parameters = candidates.repeat(self._seed_count, axis=0)
        seeds = [derive_fitting_seed(index) for index in seed_indices] * len(candidates)
        # The loads are stratified over their range, which reduces the variance of the rewards.
        strata = np.arange(self._seed_count) + self._rng.random(self._seed_count)
        load_levels = (strata / self._seed_count).tolist() * len(candidates)
        self._shards = [
            _Shard(policy, rows, parameters, seeds, load_levels, window)
            for rows in _split_batch(policy, len(candidates), self._seed_count)
        ]
        self.final_slot = self._shards[0].simulator.measured.stop

    @property
    def work_seconds(self) -> float:
        counters = self._gather_counters()[:2]
        totals = (float(counters[name].sum()) for name in ("slots", "sent", "occupancy"))
        step_count = max(shard.step_count for shard in self._shards)
        return cost.compute_work_seconds(self._task, *totals) + step_count * cost.STEP_SECONDS

    def _gather_counters(self) -> np.ndarray:
        """Copy the counters, as (unmeasured + measured + named classes, environments)."""
        template = self._shards[0].simulator.batch.counters
        env_count = len(self._is_active) * self._seed_count
        counters = np.zeros((len(template), env_count), template.dtype)
        for shard in self._shards:
            counters[:, shard.rows] = shard.simulator.batch.counters
        return counters

    def run_until(self, slot: int) -> tuple[Measurements, np.ndarray]:
        """Run until `slot`, and return the candidates' measurements and backlogs in this call."""
        before, is_active = self._gather_counters()[1:], self._is_active.repeat(self._seed_count)
        first_shard, *other_shards = self._shards
        with ThreadPoolExecutor(len(self._shards)) as executor:
            futures = [executor.submit(shard.run_until, slot, is_active) for shard in other_shards]
            first_shard.run_until(slot, is_active)
            for future in futures:
                future.result()
        counts = subtract_counters(self._gather_counters()[1:], before)
        counts = counts.T.reshape(len(self._is_active), self._seed_count, -1)
        slot_counts = np.maximum(counts["traffic_slots"][..., 0], 1)
        rewards, backlogs = (
            (counts[name][..., 0] / slot_counts).mean(axis=1) for name in ("reward", "occupancy")
        )
        violations, errors = estimate_violations(self._task, counts)
        return Measurements(rewards / self._task.resources, violations, errors), backlogs

    def measure_steady_state(self, length_factor: int, injects_overload: bool) -> Measurements:
        """Measure each candidate after the warm-up. Pruned ones rank last, and are infeasible."""
        # A short run would not show that a rule collapses eventually, so some start overloaded.
        is_overloaded = self._rng.random(self._seed_count) < _OVERLOAD_PROBABILITY
        is_overloaded = np.tile(is_overloaded, len(self._is_active))
        ue_count = injects_overload * 2 * self._task.resources
        for shard in self._shards:
            shard.simulator.inject_overload(is_overloaded[shard.rows], _OVERLOAD_SLOTS, ue_count)
        warmup_slots, deficits = self._warm_up(cost.MIN_WARMUP_SLOTS * length_factor)
        measured_slots = max(cost.MIN_MEASURED_SLOTS, warmup_slots // 4) * length_factor
        measurements, _ = self.run_until(
            warmup_slots + cost.round_to_periods(self._task, measured_slots)
        )
        rewards = measurements.rewards
        rewards = np.where(self._is_active, rewards, rewards[self._is_active].min() - deficits)
        return measurements._replace(rewards=rewards)

    def _warm_up(self, min_slots: int) -> tuple[int, np.ndarray]:
        """Run until each backlog is steady. Return that slot, and each pruned candidate's deficit.

        The slowest to warm up hold the most UEs, and cost the most. So a candidate is pruned if its
        deficit against the best steady one exceeds both the noise and its initial deficit. Under
        constraints, that steady one must be feasible, or violate them no more than the candidate.
        """
        slot = min_slots // 2
        (initial_rewards, *_), previous_backlogs = self.run_until(slot)
        is_steady, pruned_deficits = np.zeros_like(self._is_active), np.zeros(len(self._is_active))
        while (self._is_active & ~is_steady).any() and slot < _MAX_WARMUP_SLOTS:
            slot += (interval_slots := max(min_slots // 2, slot // 4))
            measurements, backlogs = self.run_until(slot)
            rewards, violations = measurements.rewards, measurements.compute_max_violations()
            is_level = abs(backlogs - previous_backlogs) <= 0.03 * backlogs + np.sqrt(backlogs)
            is_steady |= is_level & self._is_active
            previous_backlogs = backlogs
            is_reference = is_steady & (violations <= violations.clip(0)[:, None])
            best_indices = np.where(is_reference, rewards, -np.inf).argmax(axis=1)
            deficits = np.where(is_reference.any(axis=1), rewards[best_indices] - rewards, 0)
            sample_count = interval_slots * self._seed_count * self._task.resources
            noise = _RELATIVE_NOISE * abs(rewards[best_indices]) / math.sqrt(sample_count)
            max_deficits = (initial_rewards[best_indices] - initial_rewards).clip(noise)
            is_pruned = self._is_active & ~is_steady & (deficits > max_deficits)
            pruned_deficits[is_pruned], self._is_active[is_pruned] = deficits[is_pruned], False
            for shard in self._shards:
                shard.simulator.pause(is_pruned.repeat(self._seed_count)[shard.rows])
        return slot, pruned_deficits
