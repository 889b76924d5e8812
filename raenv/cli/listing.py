"""`raenv list`: the registered environments, agents, scenarios and settings."""

import inspect
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table

from raenv.catalog.registry import AGENTS, DETECTORS, SCENARIOS, TASKS, load_agent
from raenv.core.lookup import load_system
from raenv.core.setting_values import format_settings
from raenv.core.system import iter_setting_rows
from raenv.policies.agents import list_agents_for


def _get_summary(definition: object) -> str:
    return str(inspect.getdoc(definition)).split("\n")[0]


def _print_rows(headers: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
    table = Table(*headers, box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[0].no_wrap = True
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*row)
    Console(markup=False, highlight=False).print(table)


def print_catalog(env_id: str | None) -> None:
    """Print all registered names, or the names and settings that apply to `env_id`."""
    ids = list(TASKS) if env_id is None else [load_system(env_id).id]
    _print_rows(("Environment", ""), ((name, _get_summary(TASKS.load(name))) for name in ids))
    agents = {
        (name, load_agent(name, listed_id)): None
        for listed_id in ids
        for name in list_agents_for(listed_id)
    }
    _print_rows(
        ("Agent", "For", ""),
        (
            (name, "\n".join(agent.ids or ["all"]), _get_summary(agent))
            for name, agent in sorted(agents, key=lambda pair: list(AGENTS).index(pair[0]))
        ),
    )
    _print_rows(
        ("Scenario", "For", "Settings"),
        (
            (name, scenario_env_id, format_settings(settings) or "the defaults")
            for name, (scenario_env_id, settings) in SCENARIOS.items()
            if scenario_env_id in ids
        ),
    )
    if env_id is None:
        _print_rows(
            ("Detector", ""), ((name, _get_summary(DETECTORS.load(name))) for name in DETECTORS)
        )
        print("`raenv list ID` shows an environment's settings.")
    else:
        _print_rows(("Setting", "Default", "Range", ""), iter_setting_rows(load_system(env_id)))
