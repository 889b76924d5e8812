"""Restoration of a saved run's task, model, schedules and replay buffer."""

from collections.abc import Callable, Mapping
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv

from raenv.core.lookup import load_system
from raenv.core.system import System
from raenv.policies import run_directories
from raenv.policies.algorithms import get_algorithm_class
from raenv.policies.sb3.compatibility import diff_settings
from raenv.traffic.models.base import PassTooShortError
from raenv.utils.errors import UsageError
from raenv.utils.torch_tools import use_float32_cpu_defaults
from raenv_agents import migrations
from raenv_agents.hyperparameters import validate_device


def load_task(run: run_directories.SavedRun, changes: Mapping[str, Any]) -> System:
    """Return the run's task with `changes`, and with its stored values in place of the defaults.

    Stored settings that are no longer valid are migrated in `run.metadata`, but not on disk.
    """
    migrations.migrate_trace_devices(run)
    metadata = run.metadata
    unstored_names = {*metadata["hooks"], "features"}
    overrides = {
        key: value for key, value in metadata["given"].items() if key not in unstored_names
    }
    if (traffic := run.load_traffic()) is not None:
        overrides["traffic"] = traffic
    if (orbits := run.load_orbits()) is not None:
        overrides["orbits"] = orbits
    system = load_system(metadata["id"])
    try:
        task = system(system.settings_class.merge_changes(overrides, changes))  # some may be unused
    except PassTooShortError as error:
        if changes.keys() - unstored_names:  # the caller's values may be the cause
            raise
        migrations.migrate_pass_duration(run, error.required_ms)
        return load_task(run, changes)
    run.check_hooks(task)
    stored, current = run.get_metadata(task)["settings"], task.settings.serialize_values()
    defaults = stored.keys() & current.keys() - task.user_settings.keys() - unstored_names
    changed_defaults = {key: stored[key] for key in sorted(defaults) if stored[key] != current[key]}
    return task.with_settings(**changed_defaults) if changed_defaults else task


def restore_task(run: run_directories.SavedRun, hooks: Mapping[str, Any]) -> System:
    """Return the task on which `run` resumes.

    `hooks` are its functions and modules, which a run directory cannot store.
    """
    task = load_task(run, hooks)
    # The earlier values of a migrated setting are no difference.
    metadata = run.get_metadata(task) | {"met": {}}
    for key, value in diff_settings(metadata, task, run.directory.name).items():
        raise UsageError(f"The run has {key}={value!r}, which cannot change when it is resumed.")
    return task


@use_float32_cpu_defaults()
def load_model(run: run_directories.SavedRun, env: VecEnv | None = None) -> BaseAlgorithm:
    """Unpickle the run's model."""
    path, metadata = run.directory / run_directories.MODEL, run.metadata
    device = "cpu" if env is None else validate_device(metadata["hyperparameters"])
    try:
        # Clear the buffer class, or the algorithm would treat the stored one as user-specified.
        custom_objects = {"replay_buffer_class": None}
        return get_algorithm_class(metadata["algorithm"]).load(path, env, device, custom_objects)
    except Exception as error:  # a damaged archive or pickle can raise anything
        raise UsageError(
            f"{path} cannot be loaded, so the run can be scored but not resumed: {error}"
        ) from None


def rescale_schedules(model: Any, steps: int) -> None:
    """Rescale the schedules to continue from their current values and end at `steps`."""
    planned_steps, trained_steps = model._total_timesteps, model.num_timesteps
    if not trained_steps or planned_steps == steps:
        return
    scale = max(0, 1 - trained_steps / planned_steps) / (1 - trained_steps / steps)
    if isinstance(rate := model.learning_rate, LinearSchedule) and rate.end_fraction == 1:
        start = rate.end + (rate.start - rate.end) * scale
        model.learning_rate = LinearSchedule(start, rate.end, 1)
    elif callable(rate):
        model.learning_rate = lambda remaining: rate(min(1, remaining * scale))
    model._setup_lr_schedule()
    if hasattr(model, "exploration_schedule"):
        model.exploration_fraction *= planned_steps / steps
        model.exploration_schedule = LinearSchedule(
            model.exploration_initial_eps, model.exploration_final_eps, model.exploration_fraction
        )


def refill_replay_buffer(model: Any, penalize_rewards: Callable[..., None] | None = None) -> None:
    """Run the policy until the replay buffer, which is not saved, has its previous size.

    `penalize_rewards` is called with each step's actions, rewards and infos before they are stored.
    """
    if not model.num_timesteps or not hasattr(model, "replay_buffer"):
        return
    env, buffer = model.env, model.replay_buffer
    model.policy.set_training_mode(False)
    model._last_obs = env.reset()
    for _ in range(min(model.num_timesteps, model.buffer_size) // env.num_envs):
        if model.use_sde:
            model.actor.reset_noise(env.num_envs)
        action, buffer_action = model._sample_action(
            model.learning_starts, model.action_noise, env.num_envs
        )
        observations, rewards, dones, infos = env.step(action)
        if penalize_rewards:
            penalize_rewards(action, rewards, infos)
        model._store_transition(buffer, buffer_action, observations, rewards, dones, infos)
    model._last_obs = None
