"""The SUCRe decision rule, and the labelled dataset that its runs generate."""

from typing import Any, ClassVar

import numpy as np

from raenv.catalog.registry import MIMO, MIMO_STATION
from raenv.core.hooks import Columns
from raenv.core.records import NEVER
from raenv.core.system import System
from raenv.evaluation.rollout import run_rollout
from raenv.policies.policy import Context, Policy, TwoSidedPolicy
from raenv.utils.errors import UsageError
from raenv.utils.seeds import derive_fitting_seed

# The steps of the paper's Table 1, over the range of its section 3. Then 7% of the samples are the
# strongest UE, as its Table 5 implies; Table 1's range, up to 40,000, would give 5%.
K0_GRID = (*range(100, 1000, 100), *range(1000, 30_001, 500))
_WARMUP_SLOTS = 100

Samples = tuple[np.ndarray, np.ndarray]  # observations (n, entries), and labels (n,)


class MimoRule(Policy):
    ids: ClassVar[tuple[str, ...]] = (MIMO,)
    task: Any


def is_above_threshold(
    known: Columns, fraction: float | np.ndarray, interference: float
) -> np.ndarray:
    """Return whether each UE's strength exceeds `fraction` * (α̂ − ω̄), for ω̄ = `interference`."""
    return 1 / known.share - interference / known.strength < 1 / fraction


class Sucre(TwoSidedPolicy, MimoRule):
    """Equation (9): repeat if ρβτ > (α̂ − ω̄)/2 + δρβ/√M."""

    ids = (MIMO, MIMO_STATION)

    def __init__(self, task: System) -> None:
        super().__init__(task)
        self._default_action = task.actions.from_units(task.actions.default_units()[None])
        if any(getattr(cls.settings, "threshold", None) is not None for cls in task.classes):
            self.caveats = ("it is no longer that scheme: its threshold was set",)

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._default_action.repeat(len(observations), axis=0)

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        task = self.task
        threshold = task.settings.sucre_threshold
        return is_above_threshold(task.known(observations), threshold, task.mean_interference)


class _RecordingSucre(Sucre):
    oracle = True

    def __init__(self, task: System, recorded_steps: range) -> None:
        super().__init__(task)
        self._recorded_steps = recorded_steps
        self.observations = [np.zeros((0, len(task.bounds)), np.float32)]
        self.labels = [np.zeros(0, np.int64)]

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        if context.step in self._recorded_steps:
            self.observations.append(observations)
            self.labels.append(context.truths[:, 0].astype(np.int64))
        return super().decide(observations, context)


def generate_strongest_ue_dataset(task: System, sample_count: int, seed: int) -> Samples:
    """Return observations under SUCRe, labelled 1 for a pilot's strongest UE (section 2.2.1).

    They are sampled from runs at the load of `task` if the user set one, and otherwise from runs
    of equal length at each value of `K0_GRID`.
    """
    tasks, env_count = [task], 16
    if not task.user_settings.keys() & {"inactive_ues", "traffic", "scenario"}:
        tasks, env_count = [task.with_settings(inactive_ues=k0) for k0 in K0_GRID], 1
    warmup = _WARMUP_SLOTS if task.traffic.slots == NEVER else 0
    steps = range(warmup, warmup + 330) if warmup else range(NEVER)
    observations: list[np.ndarray] = []
    labels: list[np.ndarray] = []
    run_count = 0
    while (collected_count := sum(map(len, labels))) < sample_count:
        if run_count and collected_count * 5000 < sample_count * run_count / len(tasks):
            raise UsageError(
                f"The load is too low to give {sample_count:,} samples: {run_count} runs gave "
                f"{collected_count:,}. Increase inactive_ues, or request fewer samples."
            )
        for load_task in tasks:
            first_seed = ((seed + 1) << 32) + run_count * env_count
            recorder = _RecordingSucre(load_task, steps)
            seeds = [derive_fitting_seed(first_seed + index) for index in range(env_count)]
            run_rollout(recorder, seeds, steps)
            observations.append(np.concatenate(recorder.observations))
            labels.append(np.concatenate(recorder.labels))
            run_count += 1
    rows = np.random.default_rng(seed).choice(collected_count, sample_count, replace=False)
    return np.concatenate(observations)[rows], np.concatenate(labels)[rows]
