import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    ACCESS_IDS,
    CHANNEL,
    CONSTELLATION,
    IDS,
    IOT_IDS,
    IOT_UE,
    LEO,
    MIMO,
    MIMO_BS,
    QUICK,
    get_agent_scores,
    record_random_trace,
    run_agent_episode,
)

import raenv

every_id = pytest.mark.parametrize("env_id", IDS)


def make_default_reward_fn(env_id):
    if env_id == CHANNEL:
        return lambda outcomes: -outcomes.age / 8.5
    if env_id in IOT_IDS:
        return lambda outcomes: (
            outcomes.admitted
            - (outcomes.gave_up + outcomes.blocked)
            - (outcomes.waited_ms / 21_600_000 + outcomes.energy_mj / 2000)
        )
    weight = env_id not in (MIMO, MIMO_BS)
    return lambda outcomes: (
        outcomes.admitted
        - weight * (outcomes.gave_up + outcomes.blocked + outcomes.waited_ms / 200)
    )


@every_id
@pytest.mark.parametrize(
    "make", [gym.make, lambda env_id, **settings: gym.make_vec(env_id, 3, **settings)]
)
def test_default_reward_as_hook_leaves_results_unchanged(env_id, make):
    hooked_env = make(env_id, reward_fn=make_default_reward_fn(env_id), episode_slots=5)
    default_env = make(env_id, episode_slots=5)
    traces = [record_random_trace(env, 400, 0) for env in (hooked_env, default_env)]
    # Where UEs decide first, a hook's entire reward is assigned at the slot's last turn.
    if env_id not in (CONSTELLATION, CHANNEL, IOT_UE):
        np.testing.assert_allclose(*traces)
    assert hooked_env.unwrapped.totals().sums == pytest.approx(default_env.unwrapped.totals().sums)


@pytest.mark.parametrize("env_id", ACCESS_IDS)
def test_compare_and_episodes_use_reward_fn(env_id):
    settings = {
        "reward_fn": lambda outcomes: -outcomes.attempts,
        "traffic": "fixed",
        "max_attempts": 1,
    }
    settings |= (
        {"background": 0, "arrivals": 120, "max_waits": 0} if env_id == CONSTELLATION else {}
    )
    agent, load = "random", 1 if env_id in (MIMO, MIMO_BS) else 40 / 104
    if env_id in IOT_IDS:  # under `random` UEs wait, which spends no attempt
        agent, load = "immediate", 2 / 48
        settings |= {"arrivals": 2, "orbits": None}
    per_resource = pytest.approx(-load)
    assert get_agent_scores(env_id, agent, **settings, **QUICK)["reward"] == per_resource
    _, info = run_agent_episode(gym.make(env_id, episode_slots=9, **settings), agent)
    assert info["metrics"]["reward"] == per_resource


@every_id
def test_features_are_appended_without_affecting_paper_agent(env_id):
    name = gym.make(env_id).unwrapped.observation_names[2]

    def doubled(observations):
        return 2 * observations[name]

    env, agent = gym.make(env_id, features=doubled), gym.make(env_id).unwrapped.task.paper_agent
    observation = env.reset(seed=0)[0]
    assert env.unwrapped.observation_names[-1] == "doubled"
    assert observation in env.observation_space
    assert observation[-1] == 2 * observation[2]
    assert get_agent_scores(env_id, agent, features=[doubled], **QUICK).equals(
        get_agent_scores(env_id, agent, **QUICK)
    )


def test_pettingzoo_observations_include_features():
    env = raenv.parallel_env(
        MIMO, features={"gain": lambda observations: np.log(observations.alpha_hat)}
    )
    observations = np.stack(list(env.reset(seed=0)[0].values()))
    assert np.array_equal(observations[:, -1] != 0, observations[:, 0] > 0)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        (
            {"reward_fn": lambda outcomes: outcomes.admitted * np.nan},
            "reward_fn=<lambda> returned NaN",
        ),
        ({"reward_fn": lambda outcomes: 1.0}, r"reward_fn=<lambda> returned float64 of shape \(\)"),
        ({"reward_fn": lambda outcomes: outcomes.admited}, "Did you mean 'admitted'"),
        (
            {"features": {"wide": lambda observations: np.ones((len(observations), 2))}},
            "'wide' returned",
        ),
        (
            {"features": {"void": lambda observations: observations.share * np.nan}},
            "'void' returned NaN",
        ),
        (
            {"features": {"spy": lambda observations: observations.contenders}},
            "'spy': Unknown quantity",
        ),
        (
            {
                "features": {
                    "spy": lambda observations: observations.strength / observations.strength.max()
                }
            },
            "cannot know",
        ),
    ],
)
def test_invalid_hook_is_named_in_error(hooks, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.compare(MIMO, "sucre", **hooks, **QUICK)


def test_closures_give_same_results_in_workers():
    weight = 0.3
    options = QUICK | {
        "reward_fn": lambda outcomes: -weight * outcomes.energy,
        "features": lambda observations: observations.load,
    }
    agents = ["p-star", "random", lambda observations: np.ones((len(observations), 6))]
    pd.testing.assert_frame_equal(
        *(raenv.compare(LEO, agents, n_jobs=n, **options) for n in (1, 2))
    )


class ByEnergy(torch.nn.Module):
    def __init__(self, classes=3):
        super().__init__()
        self.scale, self.classes, self.offset = torch.nn.Parameter(torch.ones(())), classes, 0.1

    def forward(self, zones):
        energy = self.scale * (zones.square().mean(dim=1).sum(dim=1) - self.offset)
        return -(energy[:, None] - torch.arange(self.classes)).abs()


def test_detector_edit_invalidates_cached_table():
    detector, settings = ByEnergy(), {"max_multiplicity": 2, "antennas": 4}
    first = raenv.confusion(detector, **settings)
    zones, classes = raenv.dataset(LEO, 9000, snr_db=-10, **settings)
    correct = detector(torch.from_numpy(zones)).argmax(dim=1).numpy() == classes
    assert first.diagonal().mean() == pytest.approx(correct.mean(), abs=0.015)
    assert (
        get_agent_scores(LEO, "p-star", detector=detector, **settings, **QUICK)["failure_rate"]
        < 0.01
    )
    detector.offset = 1.1
    assert raenv.confusion(detector, **settings)[1, 0] > 0.8
    detector.scale.data.zero_()
    assert (
        get_agent_scores(LEO, "p-star", detector=detector, **settings, **QUICK)["failure_rate"] == 1
    )
    assert detector.training
    with pytest.raises(raenv.UsageError, match=r"detector=ByEnergy returned shape"):
        raenv.confusion(ByEnergy(classes=4), **settings)


def test_datasets_have_expected_shapes_and_labels():
    zones, classes = raenv.dataset(LEO, 700, antennas=2)
    assert (zones.shape, zones.dtype) == ((700, 2, 8), np.float32)
    assert list(np.bincount(classes)) == [100] * 7
    assert not np.array_equal(zones, raenv.dataset(LEO, 700, seed=1, antennas=2)[0])
    observations, strongest = raenv.dataset(MIMO, 5000, inactive_ues=1000)
    assert observations.shape == (5000, 3)
    assert strongest.mean() > 0.9


def test_make_agent_supports_async_env_with_hook():
    def penalize_energy(outcomes):
        return -outcomes.energy

    env = gym.make_vec(f"raenv:{LEO}", 1, "async", reward_fn=penalize_energy)
    action, _ = raenv.make_agent("p-star", env).predict(env.reset(seed=0)[0])
    assert env.step(action)[1] < 0
    env.close()
