"""A model is evaluated with its training wrappers, before and after saving and loading."""

import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
import supersuit
import torch
from gymnasium import wrappers
from helpers import LEO, MIMO, QUICK, get_agent_scores
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
)
from test_learned import run_manual_rollout, train_model

import raenv
from raenv.core.lookup import make_task
from raenv.policies.agents import bind_agent

ONE_EPISODE = {"seeds": 1, "slots": 60, "warmup": 0}


class Smoothed(gym.Wrapper):
    """Both the action and the observation depend on the previous action."""

    def reset(self, **options):
        self.last = np.zeros(self.action_space.shape, np.float32)
        return self.env.reset(**options)

    def step(self, action):
        self.last = (self.last + action) / 2
        observation, *other_values = self.env.step(self.last)
        return observation + self.last.mean(), *other_values


class Shaped(gym.Wrapper):
    def step(self, action):
        observation, reward, *done_flags, info = self.env.step(action)
        return observation, reward + len(info), *done_flags, info


class VecNegated(VecEnvWrapper):
    def reset(self):
        return -self.venv.reset()

    def step_async(self, actions):
        self.venv.step_async(-actions)

    def step_wait(self):
        observation, *other_values = self.venv.step_wait()
        return -observation, *other_values


def negate_actions(env):
    return wrappers.TransformAction(env, lambda action: -action, env.action_space)


def rescale_observations(env):
    return wrappers.RescaleObservation(env, np.float32(-1), np.float32(1))


WRAPPERS = {
    "rescaled": rescale_observations,
    "negated": negate_actions,
    "normalized": wrappers.NormalizeObservation,
    "stacked": lambda env: wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 3)),
    "delayed": lambda env: wrappers.DelayObservation(env, 2),
    "both": lambda env: wrappers.RescaleAction(
        rescale_observations(env), np.float32(0), np.float32(1)
    ),
    "smoothed": Smoothed,
    "shaped": Shaped,
}


def make_short_env():
    return gym.make(f"raenv:{LEO}", episode_slots=60)


def save_and_load(model, tmp_path, env=None):
    model.save(tmp_path / "model")
    return type(model).load(tmp_path / "model", env)


def get_caveats(model, env_id=LEO):
    return bind_agent(model, "model", make_task(env_id, {}), None)[0].caveats


@pytest.mark.parametrize("kind", WRAPPERS)
def test_compare_applies_gymnasium_wrappers(kind, tmp_path):
    wrapped = WRAPPERS[kind](make_short_env())
    model = train_model(wrapped)
    models = [model, save_and_load(model, tmp_path, wrapped)]
    model_without_env = save_and_load(model, tmp_path)
    if kind in ("negated", "normalized"):
        with pytest.raises(raenv.UsageError, match=r"Algorithm\.load\(path, env="):
            raenv.compare(LEO, model_without_env, **ONE_EPISODE)
    elif kind in ("smoothed", "shaped"):
        assert get_caveats(model_without_env) == (
            f"it was trained behind {kind.title()}, and ran without it",
        )
    else:
        models += [model_without_env, model.policy]
    if model_without_env not in models:
        with pytest.raises(raenv.UsageError, match="Pass the model, and not its policy"):
            get_caveats(model.policy)
    scores = raenv.compare(LEO, models, **ONE_EPISODE)["reward"]
    wrapped.update_running_mean = False
    assert list(scores) == pytest.approx([run_manual_rollout(model, model.env, 60)] * len(models))
    assert get_caveats(model) == ()


@pytest.mark.parametrize("wrap", [VecNegated, lambda env: VecFrameStack(env, 2)])
def test_compare_applies_sb3_vector_wrappers(wrap, tmp_path):
    model = train_model(wrap(DummyVecEnv([make_short_env] * 2)))
    single_env = wrap(DummyVecEnv([make_short_env]))
    scores = raenv.compare(LEO, [model, save_and_load(model, tmp_path, single_env)], **ONE_EPISODE)[
        "reward"
    ]
    assert list(scores) == pytest.approx([run_manual_rollout(model, single_env, 60)] * 2)


def test_compare_applies_gymnasium_vector_wrappers():
    class Adapter(DummyVecEnv):
        def __init__(self, env):
            self.env = env
            VecEnv.__init__(
                self, env.num_envs, env.single_observation_space, env.single_action_space
            )

        def get_attr(self, name, indices=None):
            return [getattr(self.env, name)] * self.num_envs

        def reset(self):
            return self.env.reset(seed=0)[0]

        def step_wait(self):
            observation, rewards, *_ = self.env.step(self.actions)
            return observation, rewards, np.zeros(self.num_envs, bool), [{}] * self.num_envs

    scaled = wrappers.vector.NormalizeObservation(gym.make_vec(LEO, 2))
    model = train_model(Adapter(wrappers.vector.TransformAction(scaled, np.negative)))
    scaled.update_running_mean = False

    def reference_policy(observation):
        return -model.predict(scaled.observations(observation), deterministic=True)[0]

    actual, expected = raenv.compare(LEO, [model, reference_policy], **QUICK)["reward"]
    assert actual == pytest.approx(expected)


@pytest.mark.slow
def test_wrapper_state_is_per_env_in_worker_processes():
    model, options = (
        train_model(Smoothed(make_short_env())),
        {"slots": 30, "warmup": 0, "per_seed": True},
    )
    batch_rewards = raenv.compare(LEO, [model, model], seeds=2, n_jobs=2, **options)["reward"]
    assert batch_rewards[1] == pytest.approx(
        raenv.compare(LEO, model, seeds=[1], **options)["reward"][0]
    )


@pytest.mark.slow
def test_wrappers_and_hooks_are_read_from_subprocess_envs(tmp_path):
    def compute_reward(outcomes):
        return outcomes.admitted - outcomes.energy

    def make_env():
        return negate_actions(gym.make(f"raenv:{LEO}", episode_slots=60, reward_fn=compute_reward))

    env = VecNormalize(SubprocVecEnv([make_env], "fork"))
    model, callback = train_model(env), raenv.MetricsCallback()
    model.learn(32, callback)
    assert callback.history[0]["throughput"] > 0
    assert raenv.make_agent("p-star", env).task.id == LEO
    fresh_env = VecNormalize(SubprocVecEnv([make_env], "fork"))
    fresh_env.obs_rms = env.obs_rms
    models = [model, save_and_load(model, tmp_path, fresh_env)]
    scores = raenv.compare(LEO, models, reward_fn=compute_reward, **ONE_EPISODE)["reward"]
    env.training = False
    assert list(scores) == pytest.approx([run_manual_rollout(model, env, 60)] * 2)
    env.close(), fresh_env.close()
    with pytest.raises(raenv.UsageError, match=r"cannot be asked.*load\(path, env=env\)"):
        get_caveats(model)
    with pytest.raises(raenv.UsageError, match=r"in worker processes\. Pass the model"):
        get_caveats(model.policy)
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        get_caveats(save_and_load(model, tmp_path))


def test_opaque_wrapper_in_subprocess_is_rejected():
    class Hiding(gym.Wrapper):
        def get_wrapper_attr(self, name):
            return getattr(self, name, None) or self.unwrapped.get_wrapper_attr(name)

    env = SubprocVecEnv([lambda: Hiding(negate_actions(make_short_env()))], "fork")
    with pytest.raises(raenv.UsageError, match="hides those inside it"):
        get_caveats(PPO("MlpPolicy", env))
    env.close()


@pytest.mark.parametrize("flipped", [False, True])
def test_ue_model_supports_stateless_wrappers(flipped):
    env = Shaped(rescale_observations(gym.make(MIMO)))
    model = train_model(wrappers.TransformAction(env, lambda a: a ^ flipped, env.action_space))

    def reference_policy(observation):
        with torch.no_grad():
            inputs = torch.tensor(np.array([env.env.observation(item) for item in observation]))
            return model.policy.get_distribution(inputs).distribution.probs[:, 1 - flipped].numpy()

    actual, expected = raenv.compare(MIMO, [model, reference_policy], **QUICK)["throughput"]
    assert actual == expected


def test_non_replayable_wrappers_are_rejected():
    class RewardInObservation(gym.Wrapper):
        def step(self, action):
            observation, reward, *other_values = self.env.step(action)
            return observation + np.float32(reward), reward, *other_values

    for env_id, env, message in (
        (LEO, RewardInObservation(make_short_env()), "features="),
        (LEO, wrappers.MaxAndSkipObservation(make_short_env(), 2), "control_period_slots"),
        (MIMO, wrappers.DelayObservation(gym.make(MIMO), 1), "parallel_env"),
    ):
        with pytest.raises(raenv.UsageError, match=message):
            raenv.compare(env_id, train_model(env), **QUICK)


def test_uncopyable_wrapper_is_named_in_caveat():
    env = Shaped(make_short_env())
    env.lock = threading.Lock()
    assert get_caveats(train_model(env)) == ("it was trained behind Shaped, and ran without it",)


def test_reinitialized_normalization_statistics_are_rejected(tmp_path):
    model = train_model(wrappers.NormalizeObservation(make_short_env()))
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        get_caveats(save_and_load(model, tmp_path, wrappers.NormalizeObservation(make_short_env())))


def test_loaded_model_retains_normalization_metadata(tmp_path):
    base = raenv.make_sb3_env(LEO, 2, seed=0)
    rewards_only = train_model(VecNormalize(base, norm_obs=False))
    scaled = SAC("MlpPolicy", VecNormalize(base), buffer_size=99).learn(20)
    models = [rewards_only, save_and_load(rewards_only, tmp_path, make_short_env())]
    assert raenv.compare(LEO, models, **QUICK)["reward"].nunique() == 1
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        get_caveats(save_and_load(scaled, tmp_path, make_short_env()))
    with pytest.raises(raenv.UsageError, match=r"behind VecNormalize\. Pass the model"):
        get_caveats(pickle.loads(pickle.dumps(scaled.policy)))


@pytest.mark.parametrize("with_env", [False, True])
def test_loaded_model_retains_training_settings(with_env, tmp_path):
    model = train_model(gym.make(LEO, controls="grants", arrivals=30))
    model = save_and_load(model, tmp_path, make_short_env() if with_env else None)
    with pytest.raises(raenv.UsageError, match=r"controls=\['grants'\]"):
        raenv.compare(LEO, model)
    assert get_agent_scores(LEO, model, controls="grants", **QUICK)["trained_with"] == "arrivals=30"


def test_model_without_metadata_uses_attached_env(tmp_path):
    model = train_model(rescale_observations(make_short_env()))
    del model.observation_space.raenv_origin, model.action_space.raenv_origin
    attached = save_and_load(model, tmp_path, model.env)
    assert raenv.compare(LEO, [model, attached], **QUICK)["reward"].nunique() == 1
    assert get_caveats(save_and_load(model, tmp_path)) == (
        "any wrappers that it was trained behind are not known",
    )


def test_pickled_spaces_do_not_reference_raenv():
    env = gym.make(LEO, reward_fn=lambda outcomes: outcomes.admitted)
    assert b"raenv." not in pickle.dumps((env.observation_space, env.action_space))


def test_maskable_ppo_is_sampled():
    model = MaskablePPO("MlpPolicy", gym.make(MIMO), seed=0)
    with torch.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias[:] = torch.tensor([0.7, 0.3]).log()
    assert get_agent_scores(MIMO, model, **QUICK)["recall"] == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("doubled", [False, True])
def test_compare_applies_supersuit_wrappers(doubled):
    env = supersuit.pad_observations_v0(raenv.parallel_env(MIMO, max_ues=40))
    if doubled:
        env = supersuit.observation_lambda_v0(
            env, lambda observation, _: 2 * observation, lambda space: space
        )
    env = supersuit.pettingzoo_env_to_vec_env_v1(env)
    env = supersuit.concat_vec_envs_v1(env, 2, base_class="stable_baselines3")
    torch.manual_seed(0)
    model, callback = PPO("MlpPolicy", env, n_steps=8, n_epochs=1), raenv.MetricsCallback()
    model.learn(1, callback)
    assert callback.history[0]["throughput"] > 0

    def reference_policy(observation):
        return model.predict(observation * (1 + doubled), deterministic=True)[0]

    table = raenv.compare(MIMO, [model, reference_policy], deterministic=True, **QUICK)
    assert table["reward"].nunique() == 1
    assert table["trained_with"][0] == "max_ues=40"


def test_nan_weights_are_rejected():
    model = DQN("MlpPolicy", gym.make(MIMO), buffer_size=9)
    for weights in model.policy.parameters():
        weights.data.fill_(np.nan)
    for agent in (model, model.q_net.q_net):
        with pytest.raises(raenv.UsageError, match="NaN or infinite weights"):
            raenv.compare(MIMO, agent, **QUICK)


def test_torch_module_matches_source_model():
    model = train_model(make_short_env())
    network = model.policy
    actor = torch.nn.Sequential(
        network.mlp_extractor.policy_net, torch.nn.Dropout(), network.action_net
    )
    assert raenv.compare(LEO, [model, actor], **QUICK)["reward"].nunique() == 1
    assert actor.training

    model = train_model(gym.make(MIMO))
    logits = torch.nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
    probabilities = torch.nn.Sequential(logits, torch.nn.Softmax(1))
    assert raenv.compare(MIMO, [model, probabilities], **QUICK)["reward"].nunique() == 1
    for greedy in (True, False):
        table = raenv.compare(MIMO, [model, logits], deterministic=greedy, **QUICK)
        assert table["reward"].nunique() == 1
    with pytest.raises(raenv.UsageError, match="Q-values"):
        raenv.compare(MIMO, logits, **QUICK)


@pytest.mark.parametrize("scheme", ["dra", "mt-ecd"])
def test_scheme_with_overridden_detector_has_caveat(scheme):
    def get_scheme_caveats(**settings):
        return bind_agent(scheme, "row", make_task(LEO, settings), None)[0].caveats

    assert get_scheme_caveats() == get_scheme_caveats(detector=scheme) == ()
    assert get_scheme_caveats(detector="cnn") == (
        f"it is no longer that scheme: {scheme} has detector={scheme}, not detector=cnn",
    )


class Curriculum(BaseCallback):
    def _on_step(self):
        self.training_env.set_attr("arrivals", 30 if self.n_calls < 8 else 50)
        return True


def get_trained_with(model):
    return get_agent_scores(LEO, model, **QUICK)["trained_with"]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_curriculum_metadata_lists_all_training_values(native, algorithm, tmp_path):
    initial_settings = {"arrivals": 10, "episode_slots": 3}
    env = (
        raenv.make_sb3_env(LEO, 2, **initial_settings)
        if native
        else make_vec_env(LEO, 2, env_kwargs=initial_settings)
    )
    options = {"n_steps": 16, "batch_size": 32} if algorithm is PPO else {"buffer_size": 99}
    model = algorithm("MlpPolicy", env, **options).learn(32, Curriculum())
    env.set_attr("arrivals", 70)  # set outside training, so it must not be recorded
    env.reset()
    models = (
        model,
        model.policy,
        save_and_load(model, tmp_path),
        save_and_load(model, tmp_path, make_short_env()),
    )
    assert {get_trained_with(item) for item in models} == {"arrivals=10, 30 and 50"}

    retrained = save_and_load(model, tmp_path, gym.make(LEO, arrivals=60)).learn(1)
    models = retrained, save_and_load(retrained, tmp_path)
    assert {get_trained_with(item) for item in models} == {"arrivals=10, 30, 50 and 60"}
    assert get_trained_with(model) == "arrivals=10, 30 and 50"


def test_many_training_values_are_formatted_as_range():
    env = raenv.make_sb3_env(LEO, 12)
    env.set_options([{"arrivals": load} for load in range(1, 13)])
    assert get_trained_with(train_model(env)) == "arrivals=12 values from 1 to 12"
