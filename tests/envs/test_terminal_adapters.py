"""The batched and per-terminal adapters, the difference credit, and stateful policies."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CHANNEL, CONSTELLATION, IOT_UE, LEO_UE, MIMO, QUICK, UE_IDS, get_agent_scores
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecFrameStack

import raenv
from raenv_agents import training

SMALL_SETTINGS = {
    LEO_UE: {"scenario": "leo-small"},
    MIMO: {"scenario": "mimo-small"},
    CONSTELLATION: {"preambles": 3, "arrivals": 1.5, "background": (0, 1), "max_ues": 40},
    CHANNEL: {"churn_slots": 5},
    IOT_UE: {"resources": 6, "devices": 30, "footprint_km": 5, "cancellation_rounds": 2},
}


def sample_actions(env, rng):
    return rng.integers(env.task.actions.count, size=(env.num_envs, env.terminals))


@pytest.mark.parametrize("env_id", UE_IDS)
@pytest.mark.parametrize("credit", ["difference", "contention"])
def test_batch_matches_pettingzoo_trajectories(env_id, credit):
    settings = SMALL_SETTINGS[env_id] | {"credit": credit, "episode_slots": 60}
    batch, parallel_envs = (
        raenv.batched_env(env_id, 3, **settings),
        [raenv.parallel_env(env_id, **settings) for _ in range(3)],
    )
    observations, rng = batch.reset(seed=5)[0], np.random.default_rng(0)
    expected = [
        parallel_env.reset(seed=5 + env_index)[0]
        for env_index, parallel_env in enumerate(parallel_envs)
    ]
    for _ in range(60):
        assert observations in batch.observation_space
        np.testing.assert_array_equal(
            observations, [list(env_values.values()) for env_values in expected]
        )
        np.testing.assert_array_equal(
            batch.state(), [parallel_env.state() for parallel_env in parallel_envs]
        )
        np.testing.assert_array_equal(batch.deciding, observations[..., 0] > 0)
        actions = sample_actions(batch, rng)
        observations, rewards, terminated, truncated, info = batch.step(actions)
        steps = [
            parallel_env.step(dict(zip(parallel_env.agents, env_values, strict=True)))
            for parallel_env, env_values in zip(parallel_envs, actions, strict=True)
        ]
        expected = [step[0] for step in steps]
        np.testing.assert_array_equal(rewards, [list(step[1].values()) for step in steps])
    assert truncated.all()
    assert not terminated.any()
    assert info["metrics"]["reward"][2] == steps[2][4]["ue_0"]["metrics"]["reward"]
    assert not batch.step(actions)[1].any()  # the step that resets


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (MIMO, {"reward_fn": lambda o: o.admitted**2 - 0.1 * o.energy}),
        (
            LEO_UE,
            {
                "step3_receiver": "sic",
                "step3_fading": "none",
                "power_levels_db": (0, 9),
                "backoff_ms": 0,
            },
        ),
        (
            MIMO,
            {
                "inactive_ues": None,
                "ue_classes": {"a": {"weight": 3, "inactive_ues": 900}, "b": {"inactive_ues": 900}},
            },
        ),
    ],
)
def test_difference_credit_matches_counterfactual_without_ue(env_id, settings):
    settings = {name: value for name, value in settings.items() if value is not None}
    env, team = (
        raenv.batched_env(env_id, credit=credit, **SMALL_SETTINGS[env_id], **settings)
        for credit in ("difference", "team")
    )
    env.reset(seed=1), team.reset(seed=1)
    rng, nonzero_count = np.random.default_rng(0), 0
    for _ in range(40):
        actions, before = sample_actions(env, rng), copy.deepcopy(team)
        active_terminals = np.flatnonzero(env.deciding)
        credits, total = env.step(actions)[1][0], team.step(actions)[1][0, 0]
        for terminal in active_terminals[:3]:
            silent = np.where(np.arange(env.terminals) == terminal, 0, actions)
            counterfactual_reward = copy.deepcopy(before).step(silent)[1][0, 0]
            assert credits[terminal] == pytest.approx(
                (total - counterfactual_reward) * env.task.resources
            )
            nonzero_count += credits[terminal] != 0
    assert nonzero_count > 5
    assert env.metrics() == pytest.approx(team.metrics(), rel=1e-12)


def test_batch_supports_copies_action_validation_and_setting_changes():
    env, rng = (
        raenv.batched_env(MIMO, 3, **SMALL_SETTINGS[MIMO], episode_slots=20),
        np.random.default_rng(0),
    )
    env.set_attr("inactive_ues", [0, 9000, 9000])
    env.reset(seed=0)
    env_copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    for invalid_actions in (np.full((3, 32), np.nan), np.full((3, 32), 2), np.ones(96), "1"):
        with pytest.raises(raenv.UsageError, match="action"):
            env.step(invalid_actions)
    for _ in range(50):
        actions = np.where(env.deciding, sample_actions(env, rng), np.nan)
        first, *others = (batch_env.step(actions) for batch_env in (env, *env_copies))
        np.testing.assert_equal(others, [first, first])
        assert list(env.deciding.any(axis=1)) == [False, True, True]
    with pytest.raises(raenv.UsageError, match="per_terminal=True"):
        gym.make(MIMO, credit="team")


def test_per_terminal_sb3_env_matches_flattened_batch():
    sb3_env = raenv.make_sb3_env(
        MIMO, 2, per_terminal=True, **SMALL_SETTINGS[MIMO], episode_slots=30
    )
    batch = raenv.batched_env(
        MIMO, 2, **SMALL_SETTINGS[MIMO], episode_slots=30, autoreset_mode="SameStep"
    )
    seeds, rng = sb3_env.seed(3)[::32], np.random.default_rng(0)
    np.testing.assert_array_equal(sb3_env.reset(), batch.reset(seed=seeds)[0].reshape(64, -1))
    for _ in range(30):
        actions = sample_actions(batch, rng)
        (observations, rewards, done, infos), expected = (
            sb3_env.step(actions.ravel()),
            batch.step(actions),
        )
        np.testing.assert_array_equal(observations, expected[0].reshape(64, -1))
        np.testing.assert_array_equal(rewards, expected[1].ravel())
    assert done.all()
    returns = [30 * info["metrics"]["reward"] for info in infos]
    assert [info["episode"]["r"] for info in infos] == pytest.approx(returns)
    assert infos[40]["TimeLimit.truncated"]
    np.testing.assert_array_equal(infos[40]["terminal_observation"], expected[4]["final_obs"][1][8])
    sb3_env.set_attr("inactive_ues", 0, indices=[40])
    assert sb3_env.get_attr("inactive_ues", [0, 32, 63]) == [2000, 0, 0]


def measure_loop_throughput(predict, slots, **settings):
    env = raenv.parallel_env(MIMO, episode_slots=slots, **settings)
    observations, state, starts = (
        env.reset(seed=raenv.evaluation_seed(0))[0],
        None,
        np.ones(env.terminals, bool),
    )
    while env.agents:
        actions, state = predict(np.stack(list(observations.values())), state, starts)
        observations, *_, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        starts = np.zeros_like(starts)
    return infos["ue_0"]["metrics"]["throughput"]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [SMALL_SETTINGS[MIMO], {"pilots": 2, "inactive_ues": 1500}])
def test_recurrent_model_score_matches_manual_loop(settings, tmp_path):
    env = raenv.make_sb3_env(MIMO, 4, per_terminal=True, **settings)
    options = {"n_steps": 8, "n_epochs": 1, "policy_kwargs": {"lstm_hidden_size": 8}, "seed": 0}
    model = RecurrentPPO("MlpLstmPolicy", env, **options).learn(1)
    with torch.no_grad():  # make the action depend strongly on the LSTM state
        model.policy.action_net.weight.normal_(0, 20, generator=torch.Generator().manual_seed(1))
        observations = torch.tensor(env.reset())
        zero_state, starts = (
            (torch.zeros(1, len(observations), 8),) * 2,
            torch.ones(len(observations)),
        )
        logits = model.policy.get_distribution(observations, zero_state, starts)[
            0
        ].distribution.logits
        model.policy.action_net.bias -= logits[observations[:, 0] > 0].mean(dim=0)
    model.save(tmp_path / "model")
    run_options = {"seeds": 1, "slots": 300, "warmup": 0, **settings}
    loop_throughput = measure_loop_throughput(
        lambda *observations: model.predict(*observations, deterministic=True), 300, **settings
    )
    stateless_throughput = measure_loop_throughput(
        lambda observations, *_: model.predict(observations, deterministic=True), 300, **settings
    )
    assert stateless_throughput != loop_throughput > 0
    for agent in (model, RecurrentPPO.load(tmp_path / "model")):
        assert (
            get_agent_scores(MIMO, agent, deterministic=True, **run_options)["throughput"]
            == loop_throughput
        )
    assert get_agent_scores(MIMO, model, **run_options)["throughput"] == pytest.approx(
        measure_loop_throughput(model.predict, 300, **settings), abs=0.07
    )
    with pytest.raises(raenv.UsageError, match="in turns"):
        raenv.make_agent(model, gym.make(MIMO, **settings))


def test_frame_stack_and_stateful_policy_keep_state_per_terminal():
    class AlternatingPolicy:
        def predict(self, observations, state=None, episode_start=None):
            count = (0 if state is None else state) + (observations[:, 0] > 0)
            return count % 2, count

    run_options = {"seeds": 1, "slots": 200, "warmup": 0, **SMALL_SETTINGS[MIMO]}
    assert get_agent_scores(MIMO, AlternatingPolicy(), **run_options)[
        "throughput"
    ] == measure_loop_throughput(AlternatingPolicy().predict, 200, **SMALL_SETTINGS[MIMO])
    stacked = VecFrameStack(raenv.make_sb3_env(MIMO, per_terminal=True, **SMALL_SETTINGS[MIMO]), 2)
    model = PPO("MlpPolicy", stacked, n_steps=8, n_epochs=1, seed=0).learn(1)

    def predict(observations, previous, _):
        stacked_observations = np.hstack(
            [0 * observations if previous is None else previous, observations]
        )
        return model.predict(stacked_observations, deterministic=True)[0], observations

    assert get_agent_scores(MIMO, model, deterministic=True, **run_options)[
        "throughput"
    ] == measure_loop_throughput(predict, 200, **SMALL_SETTINGS[MIMO])


@pytest.mark.slow
def test_train_command_supports_per_terminal(cli, set_warmup):
    set_warmup(0)
    command = [
        "train",
        MIMO,
        "--set",
        "scenario=mimo-small",
        "--algo",
        "RecurrentPPO",
        "--steps",
        1,
    ]
    assert "--per-terminal" in cli(*command, status=2)
    assert "recurrent-ppo loses to" in cli(
        *command, "--per-terminal", "--hyper", "n_envs=1", "--out", "run"
    )
    training.resume("run", 1)
    assert get_agent_scores(MIMO, "run", **QUICK, **SMALL_SETTINGS[MIMO])["throughput"] > 0
    assert "LeoRachUe-v0" in cli("train", "LeoRach-v0", "--per-terminal", status=2)


@pytest.mark.slow
def test_shared_ppo_outperforms_paper_agent_with_default_discount():
    env = raenv.make_sb3_env(MIMO, 8, per_terminal=True, **SMALL_SETTINGS[MIMO])
    options = {"n_steps": 32, "batch_size": 2048, "n_epochs": 4, "learning_rate": 3e-3}
    model = PPO("MlpPolicy", env, seed=0, **options).learn(500_000)
    paper_throughput, ppo_throughput = raenv.compare(
        MIMO, ["mlp-sucre", model], **SMALL_SETTINGS[MIMO]
    )["throughput"]
    assert ppo_throughput > 1.1 * paper_throughput
