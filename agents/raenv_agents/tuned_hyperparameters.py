"""The tuned hyperparameters of `raenv train`, as a table of profiles.

A profile has an entry for `ALL` algorithms and entries for single algorithms, which override it.
`hyperparameters.select_profiles` lists the profiles of a task; later ones override earlier ones.
"""

from typing import Any

from raenv.catalog.registry import CHANNEL, CONSTELLATION, LEO_UE, MIMO, MIMO_STATION, SATELLITE
from raenv.policies.algorithms import RECURRENT

type Hyperparameters = dict[str, Any]

ALL = "all"
_ON_POLICY = {"n_steps": 64, "learning_rate": 3e-3, "net_arch": [32, 32]}
_OFF_POLICY = {
    "n_envs": 16,
    "buffer_size": 200_000,
    "learning_starts": 2_000,
    "batch_size": 256,
    "learning_rate": 1e-3,
    "net_arch": [64, 64],
    "samples_per_update": 16,
}

PROFILES: dict[str, dict[str, Hyperparameters]] = {
    "default": {
        ALL: {"anneal": True},
        "ppo": {**_ON_POLICY, "n_envs": 64, "n_epochs": 4, "steps": 3_000_000},
        RECURRENT: {
            **_ON_POLICY,
            "n_envs": 32,
            "n_epochs": 4,
            "lstm_hidden_size": 32,
            "steps": 1_000_000,
        },
        "a2c": {**_ON_POLICY, "n_envs": 64, "n_steps": 16, "steps": 1_500_000},
        "sac": {**_OFF_POLICY, "ent_coef": "auto_0.01", "steps": 150_000},
        "td3": {**_OFF_POLICY, "steps": 150_000},
        "dqn": {
            **_OFF_POLICY,
            "target_update_interval": 2_000,
            "exploration_fraction": 0.3,
            "exploration_final_eps": 0.01,
            "steps": 400_000,
        },
    },
    "ue_policy": {"ppo": {"n_envs": 512, "n_epochs": 2, "steps": 8_000_000}},
    SATELLITE: {ALL: {"gamma": 0.9, "gae_lambda": 0.8, "log_std_init": -1.0}},
    LEO_UE: {ALL: {"gamma": 0.8, "gae_lambda": 0.8}},
    MIMO: {
        ALL: {"gamma": 0.9, "gae_lambda": 0.9, "start_from_share": True},
        "ppo": {"n_envs": 256, "learning_rate": 5e-3, "steps": 2_100_000},
    },
    MIMO_STATION: {
        ALL: {"gamma": 0.95, "gae_lambda": 0.9, "log_std_init": -0.7},
        "ppo": {"steps": 1_500_000},
    },
    CONSTELLATION: {
        ALL: {"gamma": 0.0, "gae_lambda": 0.0},
        # A slot has hundreds of UE steps, so the satellites need many steps to become congested.
        "ppo": {"n_envs": 256, "n_steps": 128, "steps": 12_000_000},
    },
    CHANNEL: {ALL: {"net_arch": [64, 64]}},
    # These converge quickly from an initial action whose probabilities decrease with the class.
    "probability_control": {
        "ppo": {"n_steps": 32, "n_epochs": 2, "learning_rate": 5e-3, "steps": 520_000},
    },
    # The difference credit rewards an action immediately, so no discount is needed.
    "per_terminal": {
        ALL: {
            "per_terminal": True,
            "credit": "difference",
            "gamma": 0.0,
            "gae_lambda": 0.0,
            "n_steps": 32,
        },
        "ppo": {"steps": 8_000_000},
    },
    # With one learning node the environment is stationary.
    "single_node": {"ppo": {"steps": 1_500_000}},
    # Each step trains one shared network on every beam, so few steps are needed.
    "per_beam": {
        ALL: {
            "per_beam": True,
            "net_arch": [16],
            "log_std_init": -2.5,
            "reward_scale": 4,
            "gamma": 0.95,
            "n_envs": 32,
            "n_steps": 32,
            "steps": 200_000,
        },
    },
    "barring": {
        ALL: {"gamma": 0.97},
        "ppo": {"n_envs": 32, "n_steps": 128, "steps": 2_000_000},
    },
    # A backlog is cleared within tens of windows, and each episode's reset simulates a gap.
    "iot_station": {
        ALL: {"gamma": 0.95, "gae_lambda": 0.9},
        "ppo": {"n_envs": 64, "n_steps": 64, "steps": 400_000},
    },
    # A step spans many slots, so it costs more and a lower discount gives the same horizon.
    "long_barring_period": {
        ALL: {"gamma": 0.8, "steps": 300_000},
        "sac": {"steps": 150_000},
        "td3": {"steps": 150_000},
        "dqn": {"n_steps": 4},
    },
    # Every coverage window starts with a storm, so few steps meet many of them.
    "wake_up_barring": {"ppo": {"steps": 100_000}},
}
