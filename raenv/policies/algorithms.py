"""Lookup of Stable-Baselines3's algorithms and networks by the names in `run.json`."""

import importlib
from collections.abc import Mapping
from typing import Any

from raenv.utils.errors import make_lookup_error

RECURRENT = "recurrent-ppo"
ALGORITHMS = ("ppo", "a2c", "sac", "td3", "dqn", RECURRENT)
NETWORK_HYPERPARAMETERS = ("net_arch", "log_std_init", "lstm_hidden_size", "policy_kwargs")
# `run.json` stores these policy keywords by class name, so the classes must be torch's.
TORCH_MODULE_BY_KEYWORD = {"activation_fn": "torch.nn", "optimizer_class": "torch.optim"}


def get_algorithm_class(name: str) -> Any:
    """Return Stable-Baselines3's class for the algorithm `name`."""
    import stable_baselines3

    if name not in ALGORITHMS:
        raise make_lookup_error("algorithm", name, ALGORITHMS)
    if name == RECURRENT:
        return importlib.import_module("sb3_contrib").RecurrentPPO
    return getattr(stable_baselines3, name.upper())


def get_policy_class(name: str, hyperparameters: Mapping[str, Any]) -> Any:
    """Return the class of the network that the algorithm `name` trains."""
    if hyperparameters.get("per_beam"):
        from raenv.policies.per_beam import PerBeamPolicy

        return PerBeamPolicy
    aliases = get_algorithm_class(name).policy_aliases
    return aliases["MlpLstmPolicy" if name == RECURRENT else "MlpPolicy"]


def build_policy_kwargs(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return Stable-Baselines3's `policy_kwargs` for a run's `hyperparameters`."""
    keywords = {
        name: hyperparameters[name] for name in NETWORK_HYPERPARAMETERS if name in hyperparameters
    }
    keywords |= keywords.pop("policy_kwargs", {})
    for name in TORCH_MODULE_BY_KEYWORD.keys() & keywords.keys():
        keywords[name] = get_torch_class(name, keywords[name])
    return keywords


def get_torch_class(keyword: str, name: str) -> type:
    """Return the torch class `name` for the policy keyword `keyword`."""
    members = vars(importlib.import_module(TORCH_MODULE_BY_KEYWORD[keyword]))
    classes = {key: value for key, value in members.items() if isinstance(value, type)}
    if name not in classes:
        raise make_lookup_error(f"{keyword} of {TORCH_MODULE_BY_KEYWORD[keyword]}", name, classes)
    return classes[name]
