"""Reading a batch's counters: sums, metrics and finished UEs."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raenv.core.metrics import Totals, is_steady
from raenv.core.records import POSTPONED, WAITING
from raenv.core.system import System
from raenv.engine.device_episodes import DeviceSnapshot, make_device_snapshots, update_fairness
from raenv.engine.memory import DELAY_BINS, Batch


class Checkpoint(NamedTuple):
    """One environment's counts at the start of a slot."""

    counters: np.ndarray  # (1 + classes,): those of all UEs, and then of each class
    devices: list[DeviceSnapshot]  # for each class; empty without devices


class EpisodeTotals:
    """The counts of a `batch` of environments of `task`, including their past episodes.

    The sums are grouped as all UEs, and then each class. The histograms are grouped as the UEs in
    no named class, and then each class.

    Attributes:
        checkpoints: for each environment, those of its current episode by slot number.
    """

    def __init__(self, task: System, batch: Batch) -> None:
        self._task, self.batch = task, batch
        group_count, env_count, _ = batch.delays.shape
        self._past_sums = np.zeros((group_count, len(batch.counters.dtype.names or ())))
        self._past_delays = np.zeros((group_count, DELAY_BINS, 2))
        self._ue_logs: list[list[np.ndarray]] = [[] for _ in range(env_count)]
        self.checkpoints: list[dict[int, Checkpoint]] = [{} for _ in range(env_count)]
        self._reported_costs = np.zeros((env_count, len(task.constraints)))

    def make_checkpoint(self, env_index: int) -> Checkpoint:
        """Copy the current counts of environment `env_index`."""
        batch = self.batch
        self._update_fairness(env_index)
        devices = make_device_snapshots(batch, env_index) if batch.packets else []
        return Checkpoint(batch.counters[1:, env_index].copy(), devices)

    def _update_fairness(self, env_index: int) -> None:
        """Update Jain's index, split at the checkpoint nearest to half of the measured slots."""
        if not self.batch.packets:
            return
        slot_count = self.batch.counters["slots"][1, env_index]
        candidates = {
            abs(2 * earlier_count - slot_count): checkpoint.devices
            for checkpoint in self.checkpoints[env_index].values()
            if 0 < (earlier_count := checkpoint.counters["slots"][0]) <= slot_count * 2 / 3
        }
        update_fairness(self.batch, env_index, candidates[min(candidates)] if candidates else None)

    def _get_sums(self, env_index: int) -> np.ndarray:
        self._update_fairness(env_index)
        return self.batch.counters[1:, env_index, None].view(float)

    def _get_histograms(self, env_index: int) -> np.ndarray:
        bin_count = self.batch.states["last_delay_bin"][env_index] + 1
        return self.batch.delays[:, env_index, :bin_count, None].view(float)

    def close_episodes(self, env_indices: Sequence[int]) -> None:
        """Move the counts of the environments at `env_indices` to the totals of past episodes."""
        for env_index in env_indices:
            sums, delays = self._get_sums(env_index), self._get_histograms(env_index)
            self._past_sums += sums
            self._past_delays[:, : delays.shape[1]] += delays
            sums[:] = delays[:] = self._reported_costs[env_index] = 0
            self.checkpoints[env_index].clear()

    def _make_totals(self, sums: np.ndarray, delays: np.ndarray) -> Totals:
        names = self.batch.counters.dtype.names or ()
        overall, *classes = (dict(zip(names, row, strict=True)) for row in sums.tolist())
        return Totals(
            overall,
            delays.sum(axis=0),
            tuple(map(Totals, classes, delays[1:].copy(), strict=True)),
        )

    @functools.cached_property
    def _cost_weights(self) -> np.ndarray:
        """Each constraint's cost for one unit of each sum, as (groups, sums, constraints)."""
        shape = self._past_sums.shape
        unit_sums = np.eye(math.prod(shape)).reshape(-1, *shape)
        weights = []
        for sums in unit_sums:
            ratios: Any = self._task.statistics(self._make_totals(sums, self._past_delays[:, :0]))
            weights += [
                constraint.compute_cost(*ratios[constraint.metric][:2])
                for constraint in self._task.constraints
            ]
        return np.reshape(weights, (*shape, -1))

    def pop_costs(self) -> np.ndarray:
        """Return the costs since the last call or restart, as (environments, constraints)."""
        episode_costs = (self.batch.counters[1:, :, None].view(float) @ self._cost_weights).sum(0)
        costs = episode_costs - self._reported_costs
        self._reported_costs = episode_costs
        return costs

    def get_totals(self) -> Totals:
        """Return the sums over all environments and all their episodes so far."""
        batch, delays = self.batch, self._past_delays.copy()
        for env_index in range(len(batch.states) if batch.packets else 0):
            self._update_fairness(env_index)
        bin_count = batch.states["last_delay_bin"].max() + 1
        delays[:, :bin_count] += batch.delays[:, :, :bin_count, None].view(float).sum(axis=1)
        sums = batch.counters[1:, :, None].view(float).sum(axis=1)
        return self._make_totals(self._past_sums + sums, delays)

    def get_episode_totals(self, env_index: int) -> Totals:
        """Return the sums of the current episode of environment `env_index`."""
        return self._make_totals(self._get_sums(env_index), self._get_histograms(env_index))

    def is_steady(self, env_index: int) -> bool:
        """Return whether the backlog of environment `env_index` is stationary."""
        # A burst is nonstationary by design, and a terminated episode has no backlog.
        is_exempt = self._task.traffic.burst_slots or self.batch.ended[0, env_index]
        return bool(is_exempt) or is_steady(self.batch.counters[1, env_index])

    def compute_metrics(self, env_index: int) -> dict[str, Any]:
        """Return the current episode's metrics in environment `env_index`, without those at NaN."""
        metrics = self._task.metrics(self.get_episode_totals(env_index))
        defined = {name: value for name, value in metrics.items() if not math.isnan(value)}
        return defined | {"steady": self.is_steady(env_index)}

    def count_requests(self, env_index: int) -> dict[str, int]:
        """Count the requests of environment `env_index` by state. `arrived` is the others' sum."""
        ues = self.batch.ues[env_index, : self.batch.states["ues_used"][env_index]]
        pending = np.isin(ues["status"], (WAITING, POSTPONED)) + (
            ues["queued"] if self.batch.packets else 0
        )
        waiting = ues["ue_class"].repeat(pending)
        counts = {}
        for group, suffix in enumerate(["", *(f"_{name}" for name in self._task.class_names)]):
            counters = self.batch.counters[1 + group, env_index]
            for name in ("arrived", "admitted", "gave_up", "blocked"):
                counts[name + suffix] = int(counters[name])
            counts[f"waiting{suffix}"] = (
                int((waiting == group - 1).sum()) if group else len(waiting)
            )
        return counts

    def flush_ue_log(self) -> None:
        """Move the logged UEs out of the batch, to free its log."""
        logged = self.batch.states["logged"]
        for env_index in np.flatnonzero(logged):
            self._ue_logs[env_index].append(
                self.batch.logs.ues[env_index, : logged[env_index]].copy()
            )
        logged[:] = 0

    def get_finished_ues(self, env_index: int) -> np.ndarray:
        """Return the log of finished UEs of environment `env_index`."""
        self.flush_ue_log()
        return np.concatenate([self.batch.logs.ues[env_index, :0], *self._ue_logs[env_index]])
