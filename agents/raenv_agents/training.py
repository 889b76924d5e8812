"""Training with Stable-Baselines3 into a run directory, and resuming a run."""

import contextlib
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import LinearSchedule

from raenv.core.lookup import make_task
from raenv.core.setting_values import to_tuple
from raenv.core.system import System
from raenv.envs.callback import MetricsCallback
from raenv.envs.sb3 import make_sb3_env
from raenv.envs.training_metadata import describe_task, has_linear_partition
from raenv.evaluation.comparison import EvaluationOptions, evaluate_policies
from raenv.policies import run_directories
from raenv.policies.agents import Agent
from raenv.policies.algorithms import (
    NETWORK_HYPERPARAMETERS,
    build_policy_kwargs,
    get_algorithm_class,
    get_policy_class,
)
from raenv.utils.caching import replace_atomically
from raenv.utils.errors import UsageError, validate_integer
from raenv.utils.progress import track_progress
from raenv.utils.torch_tools import (
    has_finite_weights,
    use_cpu_default,
    use_float32_cpu_defaults,
    use_one_thread,
)
from raenv_agents.constrained.callback import LagrangianCallback
from raenv_agents.deciders import get_deciders_kwargs
from raenv_agents.history import load_history, save_history
from raenv_agents.hyperparameters import (
    RAENV_HYPERPARAMETERS,
    get_tuned_hyperparameters,
    validate_device,
)
from raenv_agents.initialization import initialize_from_share, initialize_mean_action
from raenv_agents.resuming import load_model, refill_replay_buffer, rescale_schedules, restore_task

_CHECKPOINT_SECONDS = 30
_LOCK_FILE, _CREATION_MARKER = ".lock", ".creating"


def get_comparison_settings(task: System) -> dict[str, Any]:
    """Return the settings of `task` that `compare` accepts."""
    return {name: value for name, value in task.user_settings.items() if name != "episode_slots"}


def validate_output_directory(directory: Path) -> None:
    """Raise if `directory` holds anything but the files of an interrupted `create_run`."""
    if directory.is_file() or (any(directory.glob("*")) and not _is_partially_created(directory)):
        raise UsageError(
            f"Output directory {directory} is in use, and a run is never overwritten. Pass a "
            f"different --out, or --resume {directory}."
        )


def _is_partially_created(run_directory: Path) -> bool:
    """Return whether `create_run` began here and did not reach `run.json`, which it writes last."""
    paths = list(run_directory.iterdir())
    if all(path.is_dir() and path.name.startswith("seed-") for path in paths):  # of --seeds N
        return all(map(_is_partially_created, paths))
    names = {path.name for path in paths}
    markers = {_LOCK_FILE, _CREATION_MARKER}
    data_files = {run_directories.MODEL, run_directories.WEIGHTS, run_directories.TIMES}
    temporary_or_trace = re.compile(rf"\.\d+-.+|{run_directories.TRACE}(\..+)?")
    other_names = names - markers - data_files
    return bool(names & markers) and all(map(temporary_or_trace.fullmatch, other_names))


def train(
    env_id: str,
    out: str | Path,
    *,
    algorithm: str = "ppo",
    seed: int = 0,
    hyperparameters: Mapping[str, Any] | None = None,
    per_terminal: bool = False,
    callback: MaybeCallback = None,
    **settings: Any,
) -> Path:
    """Train with tuned or given hyperparameters, and save the run in the directory `out`.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        out: the run directory, which must be empty or absent.
        algorithm: ppo, recurrent-ppo, a2c, sac, td3 or dqn.
        seed: the seed of the training.
        hyperparameters: those that differ from the tuned ones.
        per_terminal: give each terminal a row of the batch, in place of the UEs' turns.
        callback: a Stable-Baselines3 callback, or a list of them. One that returns False ends the
            training, and the run is saved at that step.
        settings: the environment's.
    """
    task, directory = make_task(env_id, settings), Path(out)
    overrides = {**(hyperparameters or {})} | ({"per_terminal": True} if per_terminal else {})
    create_run(task, directory, algorithm, seed, overrides)
    finish_run(task, directory, callback)
    return directory


def resume(
    run: str | Path, steps: int | None = None, *, device: str | None = None, **hooks: Any
) -> Path:
    """Train `run` for `steps` more, by default those planned. This unpickles its `model.zip`.

    A run directory cannot hold functions or modules, so pass those again as `hooks`.
    `device`, such as "cpu", replaces the torch device that the run has stored.
    """
    saved_run = run_directories.SavedRun(directory := Path(run))
    task = restore_task(saved_run, hooks)
    extend_runs([saved_run], steps, device)
    finish_run(task, directory)
    return directory


def create_run(
    task: System,
    directory: Path,
    algorithm: str,
    seed: int,
    hyperparameters: Mapping[str, Any],
    extra_metadata: Mapping[str, object] | None = None,
) -> None:
    """Save an untrained run in `directory`, with any `extra_metadata` in its `run.json`."""
    values = get_tuned_hyperparameters(task, algorithm, hyperparameters)
    validate_output_directory(directory)
    seed = validate_integer("seed", seed, 0, 2**32 - 1)
    task_metadata = describe_task(task)
    metadata = {
        **task_metadata,
        "given": {name: task_metadata["settings"][name] for name in task.user_settings},
        "algorithm": algorithm,
        "seed": seed,
        "hyperparameters": values,
        **(extra_metadata or {}),
    }
    with use_one_thread():
        model = create_model(task, algorithm, values, seed)
    with _lock_directory(directory):
        validate_output_directory(
            directory
        )  # another process may have created the run since the first check
        (directory / _CREATION_MARKER).touch()
        _save_run(model, directory, metadata | run_directories.save_traffic(task, directory))
        (directory / _CREATION_MARKER).unlink()


def extend_runs(
    runs: Sequence[run_directories.SavedRun], steps: int | None, device: str | None = None
) -> None:
    """Store `steps` more steps and a new `device` in each run, once all are known to be resumable.

    With `steps=None`, at least one run must have steps left.
    """
    if steps is None and not any(run.remaining_steps for run in runs):
        raise UsageError(f"{runs[0].directory} has had all its steps. Give more with --steps.")
    resumed_runs = [run for run in runs if steps is not None or run.remaining_steps]
    for run in resumed_runs:
        hyperparameters = run.metadata["hyperparameters"]
        if steps is not None:
            step_count = validate_integer("steps", steps, 1, 10**12)
            hyperparameters["steps"] = run.metadata["timesteps"] + step_count
        if device is not None:
            hyperparameters["device"] = str(device)
        validate_device(hyperparameters)
        load_model(run)
    for run in resumed_runs:  # this also saves the migrations of `restore_task`
        with _lock_directory(run.directory):
            run_directories.save_metadata(run.directory, run.metadata)


def finish_run(task: System, directory: Path, callback: MaybeCallback = None) -> None:
    """Train the run in `directory` for its remaining steps, if it has any."""
    with _lock_directory(directory), use_one_thread(), use_cpu_default():
        saved_run = run_directories.SavedRun(directory)
        metadata = saved_run.metadata
        if not saved_run.remaining_steps:
            return
        if (traffic := saved_run.load_traffic()) is not None:
            task = task.with_settings(traffic=traffic)
        env = _make_training_env(task, metadata["hyperparameters"])
        if has_linear_partition(metadata, task):
            env.task.actions.centres_partition = False
        model = load_model(saved_run, env)
        if "kept_traffic" not in metadata:
            metadata |= run_directories.save_traffic(task, directory)
        # Reseed, so that a resumed run does not repeat its first episodes.
        rng = np.random.default_rng([metadata["seed"], model.num_timesteps])
        model.set_random_seed(int(rng.integers(2**32)))
        rescale_schedules(model, metadata["hyperparameters"]["steps"])
        lagrangian = None
        if task.constraints:
            probe_seed = int(rng.integers(2**32))
            lagrangian = LagrangianCallback(model, task, metadata["hyperparameters"], probe_seed)
        refill_replay_buffer(model, lagrangian.penalize_rewards if lagrangian else None)
        callbacks = [] if callback is None else to_tuple(callback)
        _run_training(model, task, directory, metadata, lagrangian, callbacks)


def _make_training_env(task: System, values: Mapping[str, Any]) -> Any:
    option_names = ("per_terminal", "credit", "traffic_group_size")
    view_options = {name: values[name] for name in option_names if name in values}
    env = make_sb3_env(task.id, values["n_envs"], **view_options, **task.user_settings)
    env.reward_scale = values.get("reward_scale", 1.0)
    env.reports_time_limits = values.get("gamma") != 0
    return env


def create_model(task: System, algorithm: str, values: Mapping[str, Any], seed: int) -> Any:
    """Return an untrained Stable-Baselines3 model on a batch of `task`."""
    excluded_names = (*RAENV_HYPERPARAMETERS, *NETWORK_HYPERPARAMETERS)
    keywords = {name: value for name, value in values.items() if name not in excluded_names}
    keywords |= {"policy": get_policy_class(algorithm, values), "device": validate_device(values)}
    keywords |= get_deciders_kwargs(algorithm, values)
    env = _make_training_env(task, values)
    if algorithm == "td3":
        keywords["action_noise"] = NormalActionNoise(
            *np.outer([0, 0.2], np.ones(task.actions.shape))
        )
    try:
        if values["anneal"]:
            keywords["learning_rate"] = LinearSchedule(
                rate := values["learning_rate"], rate / 50, 1
            )
        with use_float32_cpu_defaults():
            model = get_algorithm_class(algorithm)(
                env=env, policy_kwargs=build_policy_kwargs(values), seed=seed, **keywords
            )
            if "initial_action" in values:
                initialize_mean_action(model.policy, values["initial_action"])
            if values.get("start_from_share"):
                initialize_from_share(model.policy, task)
    except (AssertionError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(f"{algorithm} cannot use these hyperparameters: {error}") from None
    return model


class _CheckpointCallback(BaseCallback):
    """Reports progress, saves periodic checkpoints, and stops after a signal."""

    def __init__(self, advance: Callable[[int], None], save: Callable[[], None]) -> None:
        super().__init__()
        self._advance, self._checkpoint, self._last_save_time = advance, save, time.monotonic()
        self.stop_signal: int | None = None

    def _on_step(self) -> bool:
        if self.n_calls % 64 == 0:
            self._advance(64 * self.training_env.num_envs)
        return self.stop_signal is None

    def _on_rollout_start(self) -> None:
        if time.monotonic() - self._last_save_time > _CHECKPOINT_SECONDS:
            # Windows cannot replace a file that is open, so the next checkpoint tries again.
            with contextlib.suppress(PermissionError):
                self._checkpoint()
            self._last_save_time = time.monotonic()


@contextlib.contextmanager
def _defer_signals(checkpointer: _CheckpointCallback) -> Iterator[None]:
    """Defer SIGINT and SIGTERM to the end of a step, so that the checkpoint is consistent."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers = {
        signal_number: signal.signal(
            signal_number, lambda received, _: setattr(checkpointer, "stop_signal", received)
        )
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
    if checkpointer.stop_signal == signal.SIGINT:
        raise KeyboardInterrupt
    if checkpointer.stop_signal:
        raise SystemExit(128 + checkpointer.stop_signal)


@contextlib.contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / _LOCK_FILE, timeout=0):
            yield
    except Timeout:
        raise UsageError(f"Another training is writing to {directory}.") from None


def _save_run(model: BaseAlgorithm, directory: Path, metadata: dict[str, Any]) -> None:
    with replace_atomically(directory / run_directories.MODEL) as temporary_path:
        model.save(temporary_path)
    run_directories.save_weights(directory, model.policy)
    progress = {
        "timesteps": model.num_timesteps,
        "versions": run_directories.get_library_versions(),
    }
    run_directories.save_metadata(directory, metadata | progress)


def _run_training(
    model: BaseAlgorithm,
    task: System,
    directory: Path,
    metadata: dict[str, Any],
    lagrangian: LagrangianCallback | None,
    callbacks: Sequence[Any],
) -> None:
    agents, options = [Agent(task.paper_agent)], EvaluationOptions(seeds=2)
    reference_table = evaluate_policies(task.id, get_comparison_settings(task), agents, options)
    metrics_callback = MetricsCallback(reference_table.select_dtypes(float).iloc[0].to_dict())
    metrics_callback.history = load_history(directory)
    if lagrangian:
        lagrangian.history, callbacks = metrics_callback.history, [lagrangian, *callbacks]

    def make_divergence_error() -> UsageError:
        return UsageError(
            f"The training diverged by step {model.num_timesteps:,}. {directory} keeps its last "
            "finite checkpoint. Try a lower learning_rate."
        )

    def save_checkpoint() -> None:
        if not has_finite_weights(model.policy):
            raise make_divergence_error()
        multipliers = {"multipliers": lagrangian.get_multipliers()} if lagrangian else {}
        _save_run(model, directory, metadata | multipliers)
        if metrics_callback.history:
            save_history(directory, metrics_callback.history)

    steps = metadata["hyperparameters"]["steps"] - model.num_timesteps
    with track_progress(f"Training {metadata['algorithm']} for {steps:,} steps", steps) as advance:
        checkpointer = _CheckpointCallback(advance, save_checkpoint)
        with _defer_signals(checkpointer):
            model.set_logger(
                configure(str(directory / run_directories.TENSORBOARD), ["tensorboard"])
            )
            try:
                model.learn(
                    steps,
                    [metrics_callback, checkpointer, *callbacks],
                    reset_num_timesteps=not model.num_timesteps,
                )
            except (ValueError, RuntimeError) as error:
                # torch's distributions raise this on an overflow, which can precede NaN weights.
                if "Expected parameter" in str(error) or not has_finite_weights(model.policy):
                    raise make_divergence_error() from None
                raise
            finally:
                model.logger.close()
            save_checkpoint()
