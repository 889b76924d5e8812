"""Add the policy of a user's run directory to the papers' figures."""

from pathlib import Path
from typing import Any, NamedTuple

from raenv.catalog.registry import AGENTS
from raenv.core.lookup import make_task
from raenv.policies.agents import Agent, list_run_directories
from raenv.utils.caching import compute_digest
from raenv.utils.errors import UsageError

# The settings that define a policy's observations and actions. All others are the paper's.
_INTERFACE_SETTINGS = (
    *("controls", "action_levels", "control_period_slots", "barring_ms", "deadline_ms"),
    *("max_multiplicity", "detector", "observation", "power_control"),
)


class UserAgent(NamedTuple):
    run_directory: str
    name: str
    env_id: str
    settings: dict[str, Any]
    weights_digest: str  # invalidates cached results when the weights change


def create_agent(agent: str | UserAgent, **overrides: Any) -> Agent:
    """Return the comparison row of a built-in or user `agent`, with the settings `overrides`."""
    if isinstance(agent, UserAgent):
        return Agent(agent.run_directory, agent.name, **agent.settings | overrides)
    return Agent(agent, **overrides)


def load_user_agent(run_directory: Path, paper: str, env_ids: tuple[str, ...]) -> UserAgent:
    """Load the run in `run_directory`, which must have been trained on one of `env_ids`."""
    from raenv.policies import run_directories

    training_directories = list_run_directories(run_directory := run_directory.resolve()) or [
        run_directory
    ]
    saved_run = run_directories.SavedRun(training_directories[0])
    env_id, training_settings = saved_run.metadata["id"], saved_run.metadata["settings"]
    if env_id not in env_ids:
        raise UsageError(
            f"{run_directory} was trained on {env_id}, which is not in the {paper} paper; "
            f"expected {' or '.join(env_ids) or 'no --agent'}."
        )
    settings = {
        name: training_settings[name] for name in _INTERFACE_SETTINGS if name in training_settings
    }
    if "barring" not in settings.get("controls", ()):
        settings.pop("deadline_ms", None)
    for hook in saved_run.metadata["hooks"]:
        settings.pop(hook, None)
    settings["reward_fn"] = None
    saved_run.policy(make_task(env_id, settings | {"traffic": "fixed"}))
    name = f"{run_directory.name} (yours)" if run_directory.name in AGENTS else run_directory.name
    weights_digest = compute_digest(
        *((path / run_directories.WEIGHTS).read_bytes().hex() for path in training_directories)
    )
    return UserAgent(str(run_directory), name, env_id, settings, weights_digest)
