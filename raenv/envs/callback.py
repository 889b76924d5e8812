"""A callback that writes network metrics to Stable-Baselines3's logs."""

import functools
import math
from collections.abc import Mapping

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from raenv.core.metrics import Totals
from raenv.envs import workers, wrapper_chain
from raenv.utils.errors import UsageError

# Off-policy algorithms end a rollout every few steps, too few to measure anything.
_MIN_OFF_POLICY_STEPS = 1_000


class MetricsCallback(BaseCallback):
    """Logs `network/<metric>` over each rollout, whether or not an episode ended in it.

    Args:
        reference: an agent's metrics, logged as `reference/<metric>` for comparison in plots.

    Attributes:
        history: a dict for each rollout, with `timesteps` and the metrics.
    """

    def __init__(self, reference: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self.reference = dict(reference or {})
        self.history: list[dict[str, float]] = []

    def _sum_totals(self) -> Totals:
        env_totals: list[Totals] = []
        for base_env in wrapper_chain.get_base_envs(self._env):
            env_totals += (
                base_env.env_method("totals")
                if workers.has_workers(base_env)
                else [base_env.totals()]
            )
        return functools.reduce(Totals.add_totals, env_totals)

    def _start_measuring(self, env: VecEnv) -> None:
        self._env = env
        task = workers.get_task(env)
        if task is None:
            raise UsageError(
                f"MetricsCallback cannot reach one of raenv's environments through {env!r}. "
                "With SuperSuit, use num_cpus=0."
            )
        self._task = task
        self._previous_totals, self._last_log_step = self._sum_totals(), self.model.num_timesteps

    def _on_training_start(self) -> None:
        self._start_measuring(self.training_env)

    def _on_rollout_start(self) -> None:
        """Restart the measurement if a callback has called `set_env`."""
        if self.training_env is not self._env:
            self._start_measuring(self.training_env)

    def _on_step(self) -> bool:
        # SB3 finishes a rollout in the environment that it began in, whatever `set_env` did.
        if self.locals["env"] is not self._env:
            self._start_measuring(self.locals["env"])
        return True

    def _on_rollout_end(self) -> None:
        is_off_policy = hasattr(self.model, "replay_buffer")
        step_count = self.model.num_timesteps
        if is_off_policy and step_count - self._last_log_step < _MIN_OFF_POLICY_STEPS:
            return
        totals = self._sum_totals()
        rollout_totals = totals.add_totals(self._previous_totals, sign=-1)
        self._previous_totals, self._last_log_step = totals, step_count
        # A rollout may begin after the traffic has ended.
        rollout_totals.sums["traffic_slots"] = rollout_totals.sums["slots"]
        metrics = self._task.metrics(rollout_totals)
        self.history.append({"timesteps": step_count, **metrics})
        for name, value in metrics.items():
            if not math.isnan(value):
                self.logger.record(f"network/{name}", value)
            if not math.isnan(self.reference.get(name, math.nan)):
                self.logger.record(f"reference/{name}", self.reference[name])
        if is_off_policy:
            self.logger.dump(step_count)
