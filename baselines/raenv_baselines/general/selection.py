"""Selecting the baselines of a task, comparing a learned policy with them, and refitting them."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from raenv.catalog.registry import AGENTS, SCENARIOS, load_agent
from raenv.catalog.schemes import SCHEMES
from raenv.core.lookup import make_task
from raenv.core.system import System
from raenv.evaluation.demonstrations import record_demonstration
from raenv.policies.agents import bind_agent
from raenv.reports.tables import format_estimate
from raenv_baselines.fitting.policies import FittedPolicy
from raenv_baselines.fitting.probe import match_checksums
from raenv_baselines.fitting.storage import (
    BundledFit,
    compute_checksums,
    read_bundled_fits,
    write_bundled_fits,
)

GENERAL_BASELINES = ("best-constant", "best-switch", "best-linear")


def list_simple_baselines(task: System) -> list[str]:
    """List the stateful and the fitted baselines that apply to `task`."""
    return [name for name in task.rivals if AGENTS.load(name).per_terminal] + list_fitted_baselines(
        task
    )


def list_fitted_baselines(task: System) -> list[str]:
    names = [name for name in task.rivals if issubclass(AGENTS.load(name), FittedPolicy)]
    return [*names, *_list_control_baselines(task, is_oracle=False), *GENERAL_BASELINES]


def list_oracles(task: System) -> list[str]:
    """List the fitted baselines that read the true state and apply to `task`."""
    return _list_control_baselines(task, is_oracle=True)


def _list_control_baselines(task: System, is_oracle: bool) -> list[str]:
    rules = {
        name: load_agent(name, task.id)
        for name, scheme in SCHEMES.items()
        if scheme.get_variant(task.base_id()).control in task.actions.columns
    }
    return [
        name
        for name, rule in rules.items()
        if rule.oracle == is_oracle and task.base_id() in rule.ids and rule.supports_task(task)
    ]


def collect_demonstrations(
    task: System, excluded_names: Sequence[str]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Sample observations and actions from each fitted baseline that is not in `excluded_names`."""
    names = [name for name in list_fitted_baselines(task) if name not in excluded_names]
    bound = [bind_agent(name, name, task, None) for name in names]
    # A scheme that overrides settings acts through those, which no action can imitate.
    return [
        record_demonstration(policy) for policy, scheme_overrides in bound if not scheme_overrides
    ]


def select_best_row(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    """Return the row of `table` with the highest reward among the agents in `names`."""
    return table.loc[table["reward"][table["agent"].isin(names)].idxmax()]


def classify_difference(row: pd.Series) -> str:
    """Return "beats", "ties" or "loses to" for the learned policy against the agent of `row`."""
    gain, half_width = -row["reward_diff"], row["reward_diff_ci"]
    return "beats" if gain > half_width else "loses to" if gain < -half_width else "ties"


def format_reward_difference(row: pd.Series) -> str:
    """Format the learned policy's signed reward difference from the agent of `row`."""
    text = format_estimate(0 - row["reward_diff"], row["reward_diff_ci"])
    return text if text.startswith("-") else f"+{text}"


def refit_baselines(env_id: str, settings: dict[str, Any], names: Sequence[str] = ()) -> None:
    """Fit the baselines in `names`, by default all, and overwrite their bundled fits."""
    settings = SCENARIOS.get(settings.get("scenario", ""), ("", {}))[1] | settings
    settings.pop("scenario", None)
    task = make_task(env_id, settings)
    for name in names or (*list_fitted_baselines(task), *list_oracles(task)):
        policy = load_agent(name, env_id).create_unfitted(task)
        parameters = policy.fit_uncached()
        fit: BundledFit = {
            "id": env_id,
            "settings": json.loads(json.dumps(policy.task.user_settings)),
            "fitted": policy.describe_parameters(parameters),
            "parameters": parameters.tolist(),
            "checksums": compute_checksums(policy, parameters),
        }
        fits = read_bundled_fits()
        key = env_id, fit["settings"]
        other_fits = [old for old in fits.get(name, []) if (old["id"], old["settings"]) != key]
        write_bundled_fits(fits | {name: [*other_fits, fit]})


def rebuild_fit_checksums() -> None:
    """Declare every bundled fit valid for the current code, and list those that were not."""
    fits_by_agent = read_bundled_fits()
    for name, fits in fits_by_agent.items():
        for fit in fits:
            task = make_task(fit["id"], fit["settings"])
            policy = load_agent(name, task.id).create_unfitted(task)
            checksums = compute_checksums(policy, np.array(fit["parameters"]))
            if not match_checksums(fit["checksums"], checksums):
                print(f"The behaviour of {name} on {fit['id']} has changed: {fit['settings']}")
                fit["checksums"] = checksums
    write_bundled_fits(fits_by_agent)
