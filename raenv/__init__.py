"""Reinforcement-learning environments for wireless random access."""

import importlib
from typing import TYPE_CHECKING, Any

from raenv.catalog.registry import AGENTS, DETECTORS, SCENARIOS, TASKS
from raenv.envs.registration import register, register_entry_points
from raenv.traffic.trace import Trace
from raenv.utils.errors import UsageError
from raenv.utils.seeds import evaluation_seed

if TYPE_CHECKING:
    from raenv import protocol
    from raenv.core.actions import Actions, UeChoices
    from raenv.core.device_settings import DeviceSettings
    from raenv.core.energy import EnergySettings
    from raenv.core.metrics import Metric
    from raenv.core.orbit_settings import OrbitSettings
    from raenv.core.records import Records
    from raenv.core.settings import Settings, setting
    from raenv.core.slot import Slot
    from raenv.core.system import System
    from raenv.engine.env_checker import check
    from raenv.envs.batched import batched_env
    from raenv.envs.callback import MetricsCallback
    from raenv.envs.multi_agent import aec_env, parallel_env
    from raenv.envs.sb3 import make_sb3_env
    from raenv.evaluation.capacity import capacity
    from raenv.evaluation.comparison import compare, records
    from raenv.orbits.passes import find_passes
    from raenv.orbits.walker import Walker
    from raenv.policies.agents import Agent, make_agent
    from raenv.policies.policy import Policy
    from raenv.reports.distributions import plot_cdf
    from raenv.reports.latex import to_latex
    from raenv.reports.plotting import plot
    from raenv.reports.policy_plots import plot_policy
    from raenv.reports.styles import colours, figure
    from raenv.reports.timelines import plot_timeline
    from raenv_agents.datasets import confusion, dataset
    from raenv_agents.exporting import export_policy
    from raenv_baselines.benchmark.runner import benchmark
    from raenv_baselines.pareto import find_pareto_front

__version__ = "0.3.0"

# Imported on first use: numba, torch, pandas and matplotlib are slow to load.
_EXPORTS = {
    "raenv.core.actions": ("Actions", "UeChoices"),
    "raenv.core.device_settings": ("DeviceSettings",),
    "raenv.core.energy": ("EnergySettings",),
    "raenv.core.metrics": ("Metric",),
    "raenv.core.orbit_settings": ("OrbitSettings",),
    "raenv.core.slot": ("Slot",),
    "raenv.core.records": ("Records",),
    "raenv.core.system": ("System",),
    "raenv.engine.env_checker": ("check",),
    "raenv.envs.batched": ("batched_env",),
    "raenv.envs.callback": ("MetricsCallback",),
    "raenv.envs.multi_agent": ("aec_env", "parallel_env"),
    "raenv.envs.sb3": ("make_sb3_env",),
    "raenv.orbits.passes": ("find_passes",),
    "raenv.orbits.walker": ("Walker",),
    "raenv.policies.agents": ("Agent", "make_agent"),
    "raenv.evaluation.capacity": ("capacity",),
    "raenv.evaluation.comparison": ("compare", "records"),
    "raenv.reports.distributions": ("plot_cdf",),
    "raenv.reports.latex": ("to_latex",),
    "raenv.reports.plotting": ("plot",),
    "raenv.reports.policy_plots": ("plot_policy",),
    "raenv.reports.styles": ("colours", "figure"),
    "raenv.reports.timelines": ("plot_timeline",),
    "raenv.policies.policy": ("Policy",),
    "raenv.core.settings": ("Settings", "setting"),
    "raenv_agents.datasets": ("confusion", "dataset"),
    "raenv_agents.exporting": ("export_policy",),
    "raenv_baselines.benchmark.runner": ("benchmark",),
    "raenv_baselines.pareto": ("find_pareto_front",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = [
    "AGENTS",
    "DETECTORS",
    "SCENARIOS",
    "TASKS",
    "Actions",
    "Agent",
    "DeviceSettings",
    "EnergySettings",
    "Metric",
    "MetricsCallback",
    "OrbitSettings",
    "Policy",
    "Records",
    "Settings",
    "Slot",
    "System",
    "Trace",
    "UeChoices",
    "UsageError",
    "Walker",
    "aec_env",
    "batched_env",
    "benchmark",
    "capacity",
    "check",
    "colours",
    "compare",
    "confusion",
    "dataset",
    "evaluation_seed",
    "export_policy",
    "figure",
    "find_pareto_front",
    "find_passes",
    "make_agent",
    "make_sb3_env",
    "parallel_env",
    "plot",
    "plot_cdf",
    "plot_policy",
    "plot_timeline",
    "protocol",
    "records",
    "register",
    "setting",
    "to_latex",
]


def __getattr__(name: str) -> Any:
    if name == "protocol":
        return importlib.import_module("raenv.protocol")
    if name not in _HOMES:
        raise AttributeError(f"module 'raenv' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


for _id in TASKS:
    register_entry_points(_id)
