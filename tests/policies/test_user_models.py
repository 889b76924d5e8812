"""Users' wrappers, compiled modules, SBX policies and faulty agents in `compare`."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CHANNEL, LEO, MIMO
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import raenv
from raenv.core.lookup import make_task
from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.policies.agents import bind_agent
from raenv.policies.policy import Context

SHORT_RUN = {"seeds": 2, "slots": 20, "warmup": 0}


def train_ppo(env):
    model = PPO("MlpPolicy", env, n_steps=4, batch_size=4, n_epochs=1, seed=0).learn(4)
    with torch.no_grad():  # make the action sensitive to the observation
        model.policy.action_net.weight.mul_(50)
    return model


def bind_policy(agent, env_id=CHANNEL, deterministic=None):
    return bind_agent(agent, "agent", make_task(env_id, {}), deterministic)[0]


def sample_observations(env_id=CHANNEL, row_count=8):
    space = make_observation_space(make_task(env_id, {}))
    space.seed(0)
    return np.stack([space.sample() for _ in range(row_count)])


def compute_probabilities(agent):
    return bind_policy(agent).decide(sample_observations(), Context())


class Negation:
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return -observation, info

    def step(self, action):
        observation, *other_values = self.env.step(action)
        return -observation, *other_values


@pytest.mark.parametrize(
    "class_name", ["Monitor", "RewardWrapper", "TimeLimit", "VecNormalize", "VecFrameStack"]
)
def test_user_wrapper_with_library_name_is_applied(class_name):
    methods = {"reset": Negation.reset, "step": Negation.step}
    model = train_ppo(type(class_name, (gym.Wrapper,), methods)(gym.make(CHANNEL)))
    with torch.no_grad():
        expected = model.policy.get_distribution(torch.tensor(-sample_observations()))
    np.testing.assert_allclose(compute_probabilities(model), expected.distribution.probs, atol=1e-6)
    with pytest.raises(raenv.UsageError, match=f"behind {class_name}"):
        bind_policy(model.policy)


def test_subclass_of_library_monitor_is_ignored():
    model = train_ppo(type("Logger", (Monitor,), {})(gym.make(CHANNEL)))
    assert bind_policy(model.policy).caveats == ()


@pytest.mark.slow  # importing torch's compiler takes seconds
def test_compiled_policy_is_treated_as_the_original():
    model = train_ppo(VecNormalize(DummyVecEnv([lambda: gym.make(CHANNEL)])))
    expected = compute_probabilities(model)
    model.policy = torch.compile(model.policy, backend="eager")
    with pytest.raises(raenv.UsageError, match=r"behind VecNormalize\. Pass the model"):
        bind_policy(model.policy)
    np.testing.assert_array_equal(compute_probabilities(model), expected)

    policy = train_ppo(gym.make(CHANNEL)).policy
    actual = compute_probabilities(torch.compile(policy, backend="eager"))
    np.testing.assert_array_equal(actual, compute_probabilities(policy))


class SbxPpoStub(BasePolicy):
    """Like SBX's `PPOPolicy`, it has no `get_distribution` and samples from keys that it holds."""

    def __init__(self, task):
        super().__init__(make_observation_space(task), make_action_space(task))
        self.key = self.noise_key = np.zeros(2, np.uint32)
        self.batch_sizes = set()

    def _predict(self, observation, deterministic=False):
        self.batch_sizes.add(len(observation))
        if deterministic:
            return np.zeros(len(observation), int)
        self.key, self.noise_key = np.random.SeedSequence(self.key).generate_state(4).reshape(2, 2)
        return (np.random.default_rng(self.noise_key).random(len(observation)) < 0.3).astype(int)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return self._predict(observation, deterministic), state


@pytest.mark.parametrize(("deterministic", "expected"), [(False, 0.3), (None, 0.3), (True, 0)])
def test_sbx_policy_is_sampled_on_ue_id(deterministic, expected):
    policy = bind_policy(SbxPpoStub(make_task(CHANNEL, {})), deterministic=deterministic)
    probabilities = policy.decide(sample_observations().repeat(500, axis=0), Context())
    assert probabilities.shape == (4000, 2)
    assert probabilities[:, 1].mean() == pytest.approx(expected, abs=0.03)


def test_sbx_policy_is_seeded_per_environment_and_padded():
    network = SbxPpoStub(make_task(MIMO, {}))
    options = {"slots": 10, "warmup": 0, "per_seed": True, "n_jobs": 1}
    both_seeds = raenv.compare(MIMO, network, seeds=2, **options)["reward"]
    assert both_seeds[1] == raenv.compare(MIMO, network, seeds=[1], **options)["reward"][0]
    assert network.key.tolist() == network.noise_key.tolist() == [0, 0]
    assert {size.bit_count() for size in network.batch_sizes} == {1}


class StatefulAgent:
    def predict(self, observations, state=None):
        return np.zeros(len(observations)), state, {}


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (lambda observations: (observations[:, 0], None, {}), "returned a tuple of length 3"),
        (lambda observations: (observations[:, 0],), "returned a tuple of length 1"),
        (StatefulAgent(), "returned a tuple of length 3"),
        (lambda observations: {}["weights"], r"raised KeyError\('weights'\) at .*user_models.py"),
        (lambda: 0, "raised TypeError"),
        (lambda observations: [[0], [0, 1]], "returned a list that NumPy cannot convert"),
        (lambda observations: torch.zeros(2, requires_grad=True), "returned a Tensor that NumPy"),
        (torch.nn.Linear(999, 1), "raised RuntimeError"),
    ],
)
def test_agent_error_names_agent_and_shapes(agent, message):
    shapes = r"observations of shape \(\d+, \d+\), it must return numbers of shape \(\d+,\)"
    with pytest.raises(raenv.UsageError, match=f"Agent 'mine' {message}.*{shapes}"):
        raenv.compare(CHANNEL, {"mine": agent}, **SHORT_RUN)


def test_station_agent_error_keeps_its_cause():
    with pytest.raises(raenv.UsageError, match=r"numbers of shape \(8, 6\)") as caught:
        bind_policy(lambda observations: 1 / 0, LEO).decide(sample_observations(LEO), Context())
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


JAX_SCRIPT = """
import gymnasium, jax, numpy as np, raenv

jax_sizes, numpy_sizes = [], set()

@jax.jit
def jitted(observations):
    jax_sizes.append(len(observations))  # it runs once for each compilation
    return observations[:, 0] > 0.5

def numpy_policy(observations):
    numpy_sizes.add(len(observations))
    return observations[:, 0] > 0.5

env = gymnasium.make("CrowdedMimo-v0")
jax_agent = raenv.make_agent(lambda observations: np.asarray(jitted(observations)), env)
numpy_agent = raenv.make_agent(numpy_policy, env)
for row_count in range(3, 200):
    batch = np.random.default_rng(row_count).random((row_count, *env.observation_space.shape))
    np.testing.assert_array_equal(jax_agent.predict(batch)[0], numpy_agent.predict(batch)[0])
assert jax_sizes == [3, 4, 8, 16, 32, 64, 128, 256], jax_sizes
assert numpy_sizes == set(range(3, 200))
"""


@pytest.mark.slow
def test_jax_policy_compiles_for_few_batch_sizes(python):
    # In a subprocess, since JAX's threads are unsafe in a process whose other tests fork.
    python("-c", JAX_SCRIPT, JAX_PLATFORMS="cpu", NUMBA_DISABLE_JIT="1")
