"""Evaluation of a comparison's rows: each policy's warm-up probes, and then its episodes."""

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from raenv.core.metrics import Statistic, Sums
from raenv.core.records import NEVER
from raenv.core.system import System
from raenv.engine.gap_episodes import list_gaps
from raenv.engine.memory import get_max_batch_size
from raenv.engine.simulator import Simulator
from raenv.evaluation.plan import Row
from raenv.evaluation.rollout import run_rollout
from raenv.evaluation.stationarity import (
    AgeBias,
    DriftTest,
    average_age_biases,
    estimate_age_bias,
    is_window_representative,
)
from raenv.evaluation.warmup import Transient, probe_transient
from raenv.parallel.jobs import run_jobs
from raenv.policies.policy import Policy
from raenv.traffic.sources import MIN_WARMUP_SLOTS, round_up_to_chunks
from raenv.utils.errors import validate_integer
from raenv.utils.progress import report_if_slow
from raenv.utils.seeds import evaluation_seed

# Jobs are partitioned the same way for any number of workers, so the results are the same.
_ENVS_PER_JOB = 64
DEFAULT_SLOTS = 2000
# The default window grows to cover a period of the traffic, but no further than this.
_MAX_SLOTS, _MAX_SLOTS_IF_SLOW = 1_000_000, 20_000
_MAX_COVERED_SLOTS = 200_000  # with `orbits`


class Episode(NamedTuple):
    statistics: dict[str, Statistic]
    steady: bool
    sums: Sums
    # The inputs of the stationarity tests, which traffic that ends does not need.
    drift_counters: np.ndarray | None
    age_biases: list[AgeBias]
    ues: np.ndarray | None
    passes: dict[str, Any]  # beside `ues`, if the task has gaps


class Training(NamedTuple):
    """The evaluation results of one of a row's policies."""

    episodes: list[Episode]
    warmup: int
    warmed_up: bool  # whether all its metrics are stationary in the measured slots
    recovers: bool


class MeasurementWindow:
    """The measured slots and the warm-up before them. None selects a default for each policy."""

    def __init__(self, slots: int | None, warmup: int | None) -> None:
        self.is_automatic = warmup is None
        self.start = (
            MIN_WARMUP_SLOTS if warmup is None else validate_integer("warmup", warmup, 0, 10**9)
        )
        self._slots = None if slots is None else validate_integer("slots", slots, 1, 10**9)

    def get_measured_slots(self, task: System) -> range:
        """Return the measured slots: by default complete periods, to weight phases equally."""
        period, max_slots = task.period_slots, _MAX_SLOTS_IF_SLOW if task.is_slow else _MAX_SLOTS
        if period > 1 and task.settings.device_total:  # Jain's index needs two equal halves
            period *= 2
        default_slots = min(-(-DEFAULT_SLOTS // period) * period, max_slots)
        if task.timeline:
            orbit_slots = task.timeline.get_default_slots(min(max_slots, _MAX_COVERED_SLOTS))
            default_slots = max(orbit_slots, DEFAULT_SLOTS)
        return range(self.start, self.start + (self._slots or default_slots))

    def get_lead_in(self, transient: Transient) -> int:
        """Return the slots to run before slot 0, so that the measured slots keep their arrivals."""
        return round_up_to_chunks(transient.warmup - MIN_WARMUP_SLOTS) if self.is_automatic else 0

    def get_available_slots(self, task: System, lead_in: int = 0) -> float:
        """Return the longest acceptable transient: the warm-up plus 5% of the measured slots."""
        return lead_in + self.start + len(self.get_measured_slots(task)) / 20

    def _uses_surrogate_probes(self, task: System) -> bool:
        """Return whether probes use the detector's table, as the waveform would cost too much."""
        is_short = len(self.get_measured_slots(task)) < DEFAULT_SLOTS
        is_endless = task.traffic.slots == NEVER
        return is_short and is_endless and task.is_slow and not task.for_fitting().is_slow

    def make_probe_job(self, policy: Policy) -> Callable[[], Transient]:
        """Return the job that finds the warm-up and the recovery of `policy`."""
        available_slots = None if self.is_automatic else self.get_available_slots(policy.task)
        if self._uses_surrogate_probes(policy.task):
            policy = copy.copy(policy)
            policy.task = policy.task.for_fitting()
        return functools.partial(probe_transient, policy, available_slots)

    def describe_slots(self, task: System) -> str:
        """Return the footnote on the measured slots and the probes, or "" if none is needed."""
        probe_note = "warm-up and recovery were found with the detector's table"
        notes = self._describe_coverage(task), probe_note * self._uses_surrogate_probes(task)
        return "; ".join(filter(None, notes))

    def _describe_coverage(self, task: System) -> str:
        """Describe the time span that is measured, if the traffic varies with time."""
        traffic, measured = task.traffic, self.get_measured_slots(task)
        per_slot_s = task.settings.slot_ms / 1000
        length_s = (traffic.burst_slots + len(measured)) * per_slot_s
        if traffic.slots != NEVER:
            return f"per-slot figures are over the traffic's {traffic.slots * per_slot_s:g} s"
        period_slots = task.timeline.representative_slots if task.timeline else task.period_slots
        if traffic.burst_slots + len(measured) < period_slots:
            period_s = period_slots * per_slot_s
            return f"only {length_s:g} s of a period of {period_s:g} s are measured"
        if traffic.burst_slots:
            return f"figures are over the {length_s:g} s from the start of the traffic that ends"
        if traffic.has_function:
            start, stop = measured.start * per_slot_s, measured.stop * per_slot_s
            return f"only the traffic from {start:g} to {stop:g} s is measured"
        return ""


def evaluate_rows(
    rows: Sequence[Row],
    seeds: Sequence[int],
    window: MeasurementWindow,
    log: bool,
    **worker_options: Any,
) -> list[list[Training]]:
    """Return each row's trainings. With `log`, their episodes include every measured UE."""
    policies = [policy for row in rows for policy in row.policies]
    transients = [Transient()] * len(policies)
    if window.is_automatic or not log:
        probes = [window.make_probe_job(policy) for policy in policies]
        with report_if_slow("Finding how long each agent takes to warm up"):
            transients = list(run_jobs(probes, **worker_options))
    jobs = []
    for policy, transient in zip(policies, transients, strict=True):
        batch_size = 1 if policy.task.is_slow or policy.runs_alone else _ENVS_PER_JOB
        batch_size = min(batch_size, get_max_batch_size(policy.task))
        lead_in, measured = window.get_lead_in(transient), window.get_measured_slots(policy.task)
        for batch in itertools.batched(seeds, batch_size, strict=False):
            jobs.append(functools.partial(_run_episodes, policy, batch, measured, log, lead_in))
    with report_if_slow(f"Scoring {len(policies):,} policies on {len(seeds):,} seeds"):
        episodes = list(itertools.chain.from_iterable(run_jobs(jobs, **worker_options)))
    by_policy = itertools.batched(episodes, len(seeds), strict=True)
    remaining = (
        _summarize_training(policy.task, window, transient, list(policy_episodes))
        for policy, transient, policy_episodes in zip(policies, transients, by_policy, strict=True)
    )
    return [list(itertools.islice(remaining, len(row.policies))) for row in rows]


def _summarize_training(
    task: System, window: MeasurementWindow, transient: Transient, episodes: list[Episode]
) -> Training:
    lead_in, measured = window.get_lead_in(transient), window.get_measured_slots(task)
    counters = [
        episode.drift_counters for episode in episodes if episode.drift_counters is not None
    ]
    age_biases = average_age_biases([episode.age_biases for episode in episodes])
    warmed_up = (
        transient.has_ended_by(window.get_available_slots(task, lead_in))
        and all(bias.relative_bias <= bias.tolerance for bias in age_biases)
        and is_window_representative(task, measured)
        and not DriftTest(task, measured).has_drift(counters)
    )
    return Training(episodes, lead_in + window.start, warmed_up, transient.recovers)


def _run_episodes(
    policy: Policy, seeds: Sequence[int], measured: range, log: bool, lead_in: int
) -> list[Episode]:
    task, env_seeds = policy.task, [evaluation_seed(seed) for seed in seeds]
    drift_test = DriftTest(task, measured)
    is_endless = all(source.slots == NEVER for source in task.traffic.sources)
    checkpoint_slots = drift_test.slots if is_endless else ()
    simulator = run_rollout(policy, env_seeds, measured, log, lead_in, checkpoint_slots)
    counts, episodes = simulator.counts, []
    for index, checkpoints in enumerate(counts.checkpoints):
        totals, drift_counters, age_biases = counts.get_episode_totals(index), None, []
        if is_endless:
            drift_counters = drift_test.select_counters(checkpoints)
            first, last = checkpoints[measured.start], checkpoints[measured.stop]
            elapsed_slots = measured.start - simulator.first_slots[index]
            age_biases = estimate_age_bias(task, first, elapsed_slots, last.counters)
        ues = counts.get_finished_ues(index) if log else None
        statistics, steady = task.statistics(totals), counts.is_steady(index)
        passes = _describe_passes(simulator, index) if log and task.has_gaps else {}
        episodes.append(
            Episode(statistics, steady, totals.sums, drift_counters, age_biases, ues, passes)
        )
    return episodes


def _describe_passes(simulator: Simulator, env_index: int) -> dict[str, Any]:
    """Return an episode's time of slot 0, and the gaps in its measured slots, as JSON values."""
    task, seed = simulator.task, simulator.traffic_seeds[env_index]
    slots = range(simulator.measured.start, min(simulator.measured.stop, task.traffic.slots))
    gaps_ms = np.array(list_gaps(task, slots, seed), float) * task.settings.slot_ms
    start_utc = task.timeline.get_start_time(seed).isoformat() if task.timeline else None
    return {"start_utc": start_utc, "gaps_ms": gaps_ms.tolist()}
