"""The rows of a comparison: every agent at every sweep point."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raenv.core.lookup import load_system, make_task
from raenv.core.setting_values import (
    describe_value,
    format_settings,
    format_value,
    to_builtin,
    to_tuple,
)
from raenv.policies.agents import Agent, bind_agent, bind_pair
from raenv.policies.policy import Policy
from raenv.utils.errors import UsageError, validate_integer

MAX_SEEDS = 100_000


@dataclass
class Row:
    agent: Agent
    point: dict[str, Any]
    policies: list[Policy]  # one for each training
    scheme_overrides: dict[str, Any]

    @property
    def labels(self) -> dict[str, Any]:
        point = {name: _format_cell(value) for name, value in self.point.items()}
        return {"agent": self.agent.name, **point}

    @property
    def notes(self) -> dict[str, str]:
        trained_with = dict.fromkeys(
            format_settings(policy.trained_with) for policy in self.policies
        )
        caveats = dict.fromkeys(caveat for policy in self.policies for caveat in policy.caveats)
        return {
            "settings": format_settings(self.scheme_overrides | self.agent.settings),
            "trained_with": "; ".join(filter(None, trained_with)),
            "fitted": format_settings(self.policies[0].fitted),
            "caveats": "; ".join(caveats),
        }


def _format_cell(value: object) -> object:
    description = describe_value(to_builtin(value))
    return format_value(value) if isinstance(description, list) else description


def resolve_seeds(seeds: int | Sequence[int] | None, rows: Sequence[Row]) -> list[int]:
    """Return `seeds` as a validated list. None selects the largest default count of `rows`."""
    if seeds is None:
        seeds = max(row.policies[0].task.usual_seeds for row in rows)
    if isinstance(seeds, numbers.Number):
        return list(range(validate_integer("seeds", seeds, 1, MAX_SEEDS)))
    seed_list = [validate_integer("seed", seed, 0, 2**63) for seed in to_tuple(seeds)]
    if not seed_list or len(set(seed_list)) < len(seed_list):
        raise UsageError(f"seeds={seed_list} must contain at least one seed, and none twice.")
    return seed_list


def plan_rows(
    env_id: str,
    agents: Sequence[Agent],
    sweep: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
    deterministic: bool | None,
) -> list[Row]:
    """Validate all settings, then build each policy, so that workers repeat no training."""
    if not isinstance(sweep or {}, Mapping):
        raise UsageError(f"sweep={sweep!r} must be a dict from settings to lists of values.")
    axes = {name: to_tuple(values) for name, values in (sweep or {}).items()}
    fixed_names = {*settings, *(name for agent in agents for name in agent.settings)}
    for name, values in axes.items():
        if not values:
            raise UsageError(f"The sweep over {name} has no values; expected at least one.")
        if name in fixed_names:
            raise UsageError(f"{name} is both swept and set; remove it from one of the two.")
    if "episode_slots" in fixed_names | axes.keys():
        raise UsageError("episode_slots has no effect on a comparison; use slots and warmup.")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    effective_settings = [
        [_filter_effective_settings(env_id, agent, {**settings, **point}) for agent in agents]
        for point in points
    ]
    # A setting need only have an effect on some row. Otherwise each row rejects it.
    unused_names = {*settings, *axes} - {
        name for row in effective_settings for effective in row for name in effective
    }
    tasks = []
    for point, row in zip(points, effective_settings, strict=True):
        unused_settings = {
            name: value for name, value in {**settings, **point}.items() if name in unused_names
        }
        point_tasks = []
        for agent, effective in zip(agents, row, strict=True):
            overrides = agent.settings | {"station": bool(agent.stations)}
            point_tasks.append(make_task(env_id, unused_settings | effective | overrides))
        # Rows are scored with one reward, even where only some have the control that implies it.
        implied: dict[str, Any] = {}
        for task in point_tasks:
            implied |= task.host.implied_defaults
        for agent, task in zip(agents, point_tasks, strict=True):
            if implied != task.host.implied_defaults:
                task = make_task(
                    task.id, task.settings_class.merge_changes(implied, task.user_settings)
                )
            tasks.append((agent, point, task))
    rows = []
    for agent, point, task in tasks:
        if agent.stations:
            pairs = zip(agent.sources, agent.stations, strict=True)
            bindings = [bind_pair(*pair, agent.name, task, deterministic) for pair in pairs]
        else:
            bindings = [
                bind_agent(source, agent.name, task, deterministic) for source in agent.sources
            ]
        rows.append(Row(agent, point, [policy for policy, _ in bindings], bindings[0][1]))
    return rows


def _filter_effective_settings(
    env_id: str, agent: Agent, settings: dict[str, Any]
) -> dict[str, Any]:
    """Return the common `settings` that have an effect together with those of `agent`."""
    if "station" in settings:
        raise UsageError(
            f"station={settings['station']!r} is not a setting of a comparison. To score a "
            "station with the UEs, pass raenv.Agent(ues, station=policy)."
        )
    system = load_system(env_id)
    if agent.stations:
        system = system.find_decider_system("station") or system
    merged = system.settings_class.merge_changes(settings, agent.settings)
    return {name: value for name, value in settings.items() if name in merged}
