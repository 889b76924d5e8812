"""The bundled policies for each id and scenario, and the recipes that train them."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from raenv.catalog.registry import (
    CHANNEL,
    CONSTELLATION,
    IOT,
    IOT_UE,
    LEO_UE,
    MIMO,
    MIMO_STATION,
    SATELLITE,
    SCENARIOS,
    TASKS,
)
from raenv.core.lookup import make_task
from raenv.core.system import System
from raenv.envs.training_metadata import describe_task
from raenv.policies.sb3.compatibility import diff_settings
from raenv.utils.errors import UsageError

_BUNDLED_DIRECTORY = Path(__file__).with_name("shipped")
Overrides = dict[str, Any]


class Recipe(NamedTuple):
    """PPO or the imitation of a rule, and then `fine_tune`.

    Attributes:
        hyperparameters: those that differ from `raenv train`'s.
        seconds: the duration of the fine-tuning.
        settings: for an id's own policy, those that it is trained with.
        mix: changes to the settings during PPO. They are assigned round robin to environments.
        goals: changes to the settings for the fine-tuning, each with its weight.
        guards: changes under which the fine-tuning keeps it close to the paper's agent.
        teacher: a rule that outperforms PPO, and that the network imitates instead.
    """

    hyperparameters: Overrides
    seconds: float = 0
    settings: Overrides = {}
    mix: tuple[Overrides, ...] = ({},)
    goals: tuple[tuple[Overrides, float], ...] = (({}, 1),)
    guards: tuple[Overrides, ...] = ()
    teacher: str | None = None


_LEO_PPO = {
    **{"n_steps": 64, "n_epochs": 4, "learning_rate": 3e-3},
    "steps": 3_000_000,
    "gamma": 0.96,
    "gae_lambda": 0.9,
    "initial_action": [1.5, -0.4, -0.6, -0.7, -0.7, -0.7],
}
_MIMO_PPO = {"n_envs": 512, "learning_rate": 3e-3}
_LEO_RANGE = {"arrivals": (5, 60)}
_LEO_MIX: tuple[Overrides, ...] = (
    {"snr_db": -16},
    {"snr_db": -13},
    {"snr_db": -7},
    {},
    {"arrivals": (35, 55)},
)
_LEO_GOALS = (
    ({"arrivals": 40}, 4),
    ({"arrivals": 5}, 4),
    ({"arrivals": (10, 35), "snr_db": -13}, 1),
    ({"arrivals": (45, 56), "snr_db": -16}, 0.3),
    ({"arrivals": (45, 58), "snr_db": -7}, 0.3),
)
_MIMO_MIX: tuple[Overrides, ...] = (
    *({"antennas": antennas} for antennas in (16, 16, 40, 100, 256)),
    *({"antennas": antennas, "inactive_ues": (4_000, 14_000)} for antennas in (16, 100, 256)),
)
_MIMO_GUARDS = tuple(
    {"inactive_ues": thousands * 1000, "antennas": antennas}
    for antennas, loads in ((16, (9, 20, 40)), (256, (20, 40)))
    for thousands in loads
)
# Where best-constant ends. From the middle, PPO does not find that class 1 should get one grant.
_ALL_SEND, _SPLIT_GRANTS = (1.2, 0.8, 0.8, 0.6, 0.4, 0.2), (-1.3, 1, 1, 1, 1, 1)
RECIPES = {
    SATELLITE: Recipe(_LEO_PPO, 60, _LEO_RANGE, _LEO_MIX, _LEO_GOALS),
    LEO_UE: Recipe(
        {"steps": 8_000_000},
        70,
        _LEO_RANGE,
        _LEO_MIX,
        (({"arrivals": 40}, 8), ({"arrivals": (5, 50)}, 2)),
        tuple({"arrivals": n, "snr_db": snr_db} for n, snr_db in ((55, -16), (55, -13), (55, -7))),
    ),
    MIMO: Recipe(
        _MIMO_PPO | {"steps": 10_000_000},
        90,
        {"inactive_ues": (2_000, 40_000)},
        _MIMO_MIX,
        (({"inactive_ues": 10_000}, 6),),
        _MIMO_GUARDS,
    ),
    MIMO_STATION: Recipe(
        {"steps": 3_000_000},
        30,
        {"inactive_ues": (2_000, 40_000)},
        goals=(({}, 1), ({"inactive_ues": 10_000}, 1)),
    ),
    CONSTELLATION: Recipe({"steps": 30_000_000}),
    CHANNEL: Recipe({"steps": 12_000_000}, 30),
    IOT: Recipe({}, 5, teacher="best-switch"),
    IOT_UE: Recipe({}, teacher="best-linear"),
    "leo-paper": Recipe(_LEO_PPO, 60),
    "leo-small": Recipe({"steps": 4_000_000}, 15),
    "leo-control": Recipe({}, 80, goals=(({}, 1), ({"arrivals": 40}, 2)), teacher="best-linear"),
    "leo-burst": Recipe(
        {
            "steps": 4_000_000,
            "gamma": 0.97,
            "log_std_init": -1.5,
            "initial_action": [1.5, 0, -0.3, -0.5, -0.6, -0.7, 0],
        },
        120,
        # The critic cannot observe barred UEs, and attributes their delay penalty to the
        # load. So PPO gets a reward without waiting, and the fine-tuning gets the true one.
        mix=({"delay_scale_ms": 1e9, "failure_penalty": 4},),
    ),
    "leo-pass": Recipe(
        {"steps": 5_000_000, "initial_action": [*_ALL_SEND, 0, *_SPLIT_GRANTS, 1.5]}, 100
    ),
    "leo-classes": Recipe({}, 80, teacher="dynamic-partition"),
    "leo-noma": Recipe({"steps": 8_000_000}),
    "leo-beams": Recipe({}, 150),
    "leo-wakeup": Recipe(
        {"steps": 100_000, "gamma": 0.95, "gae_lambda": 0.9, "n_steps": 64}
        | {"initial_action": [-0.5], "log_std_init": -0.7},
        15,
    ),
    "leo-handover": Recipe({}, 4, teacher="dynamic-partition"),
    "leo-starlink": Recipe({"steps": 2_000_000, "n_envs": 64}),
    "tr37868-acb": Recipe(
        {},
        60,
        # A collapse is rare and costly, so a heavier burst teaches it to keep a margin.
        goals=(({}, 1), ({"burst_ues": 31_000}, 0.5)),
        teacher="best-linear",
    ),
    "mimo-small": Recipe(_MIMO_PPO | {"steps": 4_000_000}, 15),
    "mimo-crowded": Recipe(_MIMO_PPO | {"steps": 20_000_000}),
    "mimo-mixed": Recipe(_MIMO_PPO | {"steps": 16_000_000}),
    "mimo-station": Recipe({"steps": 5_000_000}, 60),
    "channel-ack": Recipe({}, 30, teacher="keep-slot"),
    "channel-satellite": Recipe({}, 30),
    "channel-coexist": Recipe({"steps": 20_000_000, "net_arch": [128, 128]}),
    "channel-events": Recipe({}, 15),
}


def _make_recipe_task(name: str) -> System:
    if name in TASKS:
        return make_task(name, RECIPES[name].settings)
    return make_task(SCENARIOS[name][0], {"scenario": name})


class Pretrained:
    """A network for the scenario that is named, or else for a range of loads and channels."""

    ids = tuple(name for name in RECIPES if name in TASKS)

    @staticmethod
    def find_run_directory(task: System) -> Path:
        """Return the directory of the bundled run that is compatible with `task`."""
        scenarios = [name for name in RECIPES if SCENARIOS.get(name, [None])[0] == task.id]
        if task.settings.scenario in scenarios:
            return _BUNDLED_DIRECTORY / task.settings.scenario
        for name in (task.id, *scenarios):
            with contextlib.suppress(UsageError):
                metadata = json.loads((_BUNDLED_DIRECTORY / name / "run.json").read_bytes())
                diff_settings(metadata, task, name)
                return _BUNDLED_DIRECTORY / name
        raise UsageError(
            "no policy fits these spaces. They exist for the defaults, and for "
            f"scenario= {', '.join(scenarios)}."
        )


def retrain_policy(name: str, fine_tune: Callable[..., None]) -> None:
    """Retrain the policy of the id or scenario `name`, and overwrite the bundled one.

    `fine_tune` is that of `raenv_baselines.fitting`, which this package must not import.
    """
    from raenv.policies import run_directories
    from raenv.policies.agents import bind_agent
    from raenv.utils.torch_tools import use_one_thread
    from raenv_agents.hyperparameters import get_tuned_hyperparameters
    from raenv_agents.initialization import initialize_from_rule
    from raenv_agents.training import create_model

    recipe, task = RECIPES[name], _make_recipe_task(name)
    values = get_tuned_hyperparameters(task, "ppo", recipe.hyperparameters)
    with use_one_thread():
        model = create_model(task, "ppo", values, seed=0)
        if recipe.teacher:
            rule, _ = bind_agent(recipe.teacher, recipe.teacher, task, None)
            model.num_timesteps = values["steps"] = initialize_from_rule(model.policy, rule)
        else:
            for offset, changes in enumerate(recipe.mix):
                model.env.change_settings(changes, range(offset, model.n_envs, len(recipe.mix)))
            model.learn(values["steps"])
    if recipe.seconds:
        goals = [(task.with_settings(**changes), weight) for changes, weight in recipe.goals]
        guards = [task.with_settings(**changes) for changes in recipe.guards]
        fine_tune(model.policy, goals, guards, recipe.seconds)
    metadata = {**describe_task(task), "algorithm": "ppo", "seed": 0, "hyperparameters": values}
    metadata |= {
        "timesteps": model.num_timesteps,
        "versions": run_directories.get_library_versions(),
    }
    run_directories.save_weights(_BUNDLED_DIRECTORY / name, model.policy)
    run_directories.save_metadata(
        _BUNDLED_DIRECTORY / name, metadata | {"recipe": recipe._asdict()}
    )
