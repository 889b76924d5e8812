"""Resolution of a user's agent argument to a policy and the task that it runs on."""

import copy
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from raenv.catalog.registry import AGENTS, TASKS, load_agent
from raenv.core.lookup import make_task
from raenv.core.setting_values import describe_value, format_settings, to_builtin
from raenv.core.system import System
from raenv.engine.terminals import with_terminals
from raenv.envs.workers import get_task
from raenv.envs.wrapper_chain import get_chain
from raenv.policies.export.exported_policy import ExportedPolicy
from raenv.policies.export.formats import FORMATS
from raenv.policies.external import STATEFUL_POLICY_HINT, ExternalPolicy
from raenv.policies.policy import Policy, PolicyPair
from raenv.policies.run_groups import list_run_directories
from raenv.utils.errors import UsageError, make_lookup_error
from raenv.utils.progress import report_if_slow


class Agent:
    """One row of a comparison, with a name and settings of its own.

    Args:
        policy: anything that `compare` takes as an agent. A list of them is one row of several
            trainings, and so is the directory that `train --seeds N` makes.
        name: the row's name; by default the policy's.
        station: a policy for the station, to act beside that of the UEs. A list of them is
            paired elementwise with a list of UE policies.
        settings: the settings of this row only.
    """

    def __init__(
        self, policy: object, name: str | None = None, *, station: object = None, **settings: object
    ) -> None:
        if isinstance(policy, Agent):
            name, settings = name or policy.name, policy.settings | settings
            policy, station = policy.policy, policy.station if station is None else station
        self.policy: Any = policy
        self.station: Any = station
        self.settings: dict[str, Any] = settings
        policies: list[Any] = list(policy) if isinstance(policy, list | tuple) else [policy]
        if not policies:
            raise UsageError(f"Agent {name!r} is an empty list; expected at least one policy.")
        self.sources = [
            run for source in policies for run in list_run_directories(source) or [source]
        ]
        self.has_multiple_trainings = isinstance(policy, list | tuple) or len(self.sources) > 1
        self.name: str = str(name or _derive_name(policies[0]))
        self.stations: list[Any] = []
        if station is not None:
            self._add_stations(station, name)

    def _add_stations(self, station: object, name: str | None) -> None:
        if isinstance(station, bool) or (station_agent := Agent(station)).settings:
            raise UsageError(
                f"station= takes a policy without settings, not {station!r}. Pass settings to the "
                "enclosing Agent."
            )
        counts = len(self.sources), len(station_agent.sources)
        if len({*counts} - {1}) > 1:
            raise UsageError(
                f"There are {counts[0]} UE policies for {counts[1]} stations; expected equal "
                "counts, or one of either."
            )
        self.sources *= max(counts) // counts[0]
        self.stations = station_agent.sources * (max(counts) // counts[1])
        self.has_multiple_trainings |= station_agent.has_multiple_trainings
        self.name = str(name or f"{self.name} + {station_agent.name}")


def _derive_name(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        return Path(source).name or str(source)
    return str(describe_value(source)) if callable(source) else type(source).__name__


def normalize_agents(agents: Any) -> list[Agent]:
    """Return an `Agent` with a unique name for each of `agents`."""
    if isinstance(agents, Mapping):
        rows = [Agent(policy, str(name)) for name, policy in agents.items()]
    else:
        is_sequence = isinstance(agents, list | tuple) or getattr(agents, "ndim", 0) == 1
        rows = [Agent(policy) for policy in (agents if is_sequence else [agents])]
    if not rows:
        raise UsageError("There are no agents to compare.")
    used_names: set[str] = set()
    for row in rows:
        name, copy_count = row.name, 1
        while row.name in used_names:
            copy_count += 1
            row.name = f"{name} ({copy_count})"
        used_names.add(row.name)
    return rows


def list_agents_for(env_id: str) -> list[str]:
    """Return the names of the agents that run on `env_id`."""
    return [name for name in AGENTS if _supports_env(load_agent(name, env_id), env_id)]


def _supports_env(agent: type[Policy] | Policy, env_id: str) -> bool:
    return agent.ids is None or not {*agent.ids}.isdisjoint(TASKS.load(env_id).inherited("id"))


def _validate_agent(agent: Any, name: str, env_id: str) -> Any:
    if not _supports_env(agent, env_id):
        raise UsageError(f"Agent {name!r} is for {' and '.join(agent.ids)}, not {env_id}.")
    return agent


def _get_scheme_settings(source: object, task: System) -> dict[str, Any]:
    if isinstance(source, str) and source in AGENTS:
        source = _validate_agent(load_agent(source, task.id), source, task.id)
    elif not isinstance(source, Policy):
        return {}
    settings = source.scheme_settings(task) if hasattr(source, "scheme_settings") else {}
    return {name: to_builtin(value) for name, value in settings.items()}


def bind_agent(
    source: object, name: str, task: System, deterministic: bool | None
) -> tuple[Policy, dict[str, Any]]:
    """Return an agent's policy, and its scheme's settings that the user has not overridden."""
    if isinstance(source, Policy) and source.source is not None:
        source = source.source
    scheme_settings = _get_scheme_settings(source, task)
    changes = {
        key: value for key, value in scheme_settings.items() if getattr(task.settings, key) != value
    }
    scheme_overrides = {
        key: value for key, value in changes.items() if key not in task.user_settings
    }
    if scheme_overrides:
        task = make_task(
            task.id, task.settings_class.merge_changes(scheme_overrides, task.user_settings)
        )
    policy = _build_policy(source, name, task, deterministic)
    conflicts = {key: getattr(task.settings, key) for key in changes if key not in scheme_overrides}
    if conflicts:
        scheme = source if isinstance(source, str) else name
        expected_text = format_settings({key: scheme_settings[key] for key in conflicts})
        policy.caveats += (
            f"it is no longer that scheme: {scheme} has {expected_text}, "
            f"not {format_settings(conflicts)}",
        )
    return _ensure_terminals(policy), scheme_overrides


def _ensure_terminals(policy: Policy) -> Policy:
    if policy.per_terminal and not policy.task.settings.terminal_count:
        policy.task, policy.uses_default_terminals = with_terminals(policy.task), True
    return policy


def bind_pair(
    source: object, station: object, name: str, task: System, deterministic: bool | None
) -> tuple[Policy, dict[str, Any]]:
    """Apply `bind_agent` to a UE agent and a station agent, on a task that has both."""
    scheme_overrides: dict[str, Any] = {}
    # Each scheme's settings apply to both sides, so the station is bound a second time.
    for is_ue_side in (False, True, False):
        side = task.without_station() if is_ue_side else task.host
        policy, side_overrides = bind_agent(
            source if is_ue_side else station, name, side, deterministic
        )
        if is_ue_side:
            ue_policy = policy
        scheme_overrides |= side_overrides
        task = task.with_settings(**side_overrides) if side_overrides else task
    return _ensure_terminals(PolicyPair(task, ue_policy, policy)), scheme_overrides


def _build_policy(source: object, name: str, task: System, deterministic: bool | None) -> Policy:
    if isinstance(source, str) and source in AGENTS:
        agent = _validate_agent(load_agent(source, task.id), source, task.id)
        try:
            if issubclass(agent, Policy):
                with report_if_slow(f"Preparing the agent {source}"):
                    return agent(task)
            source = agent.find_run_directory(task)
        except UsageError as error:
            raise UsageError(f"Agent {source!r}: {error}") from None
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not path.exists() and path.name == source and not path.suffix:
            raise make_lookup_error("agent", source, list_agents_for(task.id))
        if path.suffix.lower() in FORMATS and not path.is_dir():
            return ExportedPolicy(task, path, deterministic)
        from raenv.policies.run_directories import SavedRun

        return SavedRun(path).policy(task, deterministic)
    if isinstance(source, Policy):
        policy = copy.copy(_validate_agent(source, name, task.id))
        policy.task = task
        return policy
    if "torch" in sys.modules:
        from raenv.utils.torch_tools import unwrap_compiled

        source = unwrap_compiled(source)
    if "stable_baselines3" in sys.modules:
        from raenv.policies.sb3 import learned_policy

        source, deterministic = learned_policy.unwrap_predict(source, deterministic)
        if isinstance(source, learned_policy.BaseAlgorithm | learned_policy.BasePolicy):
            return learned_policy.build_policy(task, source, name, deterministic)
    if "torch" in sys.modules and not hasattr(source, "predict"):
        from raenv.policies import torch_module

        if isinstance(source, torch_module.torch.nn.Module):
            return torch_module.ModulePolicy(task, source, name, deterministic)
    if callable(source) or hasattr(source, "predict"):
        return ExternalPolicy(task, source, name, deterministic)
    raise UsageError(
        f"Agent {name!r} must be a name, a run directory, a function, or an object with "
        f"predict(); got {type(source).__name__}."
    )


def make_agent(name: object, env: Any, seed: int | None = None, station: bool = False) -> Policy:
    """Return a built-in or saved agent for `env`, with Stable-Baselines3's `predict`.

    Args:
        name: an agent's name, a run directory, or anything else that `compare` takes.
        env: any of raenv's environments, wrapped or not.
        seed: for the agent's own random choices.
        station: where the station acts beside the UEs, whether the agent is the station's.
    """
    view = getattr(env, "unwrapped", None)
    task = get_task(env)
    if task is None and hasattr(view, "call"):  # Gymnasium's own worker processes
        task = cloudpickle.loads(view.call("serialize_task")[0])  # type: ignore[union-attr]
    if not isinstance(task, System):
        raise UsageError(f"make_agent needs one of raenv's environments, not {env!r}.")
    has_station = task.station is not None
    task = task.decider_tasks.get("station") if station else task.without_station()
    if task is None:
        raise UsageError("station=True needs an environment that was made with station=True.")
    policy = _build_policy(name, _derive_name(name), task, None)
    policy.source = name
    if policy.per_terminal and not getattr(get_chain(env)[0], "per_terminal", False):
        raise UsageError(f"Agent {_derive_name(name)!r} has a memory, which {STATEFUL_POLICY_HINT}")
    if policy.oracle and station and has_station:
        raise UsageError("An oracle cannot be the station here. raenv.compare takes such a pair.")
    if policy.oracle and not hasattr(view, "truths"):
        raise UsageError(
            f"An oracle needs a single environment or one of raenv's own batches, not {env!r}."
        )
    missing_settings = [
        f"{key}={value!r}"
        for key, value in _get_scheme_settings(name, task).items()
        if key not in task.user_settings and getattr(task.settings, key) != value
    ]
    if missing_settings:
        warnings.warn(
            f"Agent {name!r} is meant for an environment made with {', '.join(missing_settings)}.",
            stacklevel=2,
        )
    policy.attach_env(view, seed)
    return policy
