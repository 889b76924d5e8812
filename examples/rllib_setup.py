"""RLlib's PPO with one policy for all terminals, and another for the station.

python examples/rllib_setup.py [--train]     (needs ray[rllib])

Without --train it checks the set-up, and does not start Ray.
"""

import sys

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.rllib.utils.pre_checks.env import check_multiagent_environments

import raenv


class RandomAccess(ParallelPettingZooEnv):
    """The environment that RLlib creates in each worker, from the `env_config`."""

    def __init__(self, settings):
        super().__init__(raenv.parallel_env("CrowdedMimo-v0", **settings))


def get_policy_id(agent, *_, **__):
    return "station" if agent == "station" else "ue"


settings = {"scenario": "mimo-small", "station": True, "controls": "attempts"}
config = (
    PPOConfig()
    .environment(RandomAccess, env_config=settings)
    .multi_agent(policies={"ue", "station"}, policy_mapping_fn=get_policy_id)
    .training(gamma=0.9, train_batch_size_per_learner=2000, minibatch_size=500, num_epochs=4)
)

env = RandomAccess(settings)
check_multiagent_environments(env)
config.validate()
print(
    f"RLlib accepts {len(env.possible_agents)} agents, with the policies {sorted(config.policies)}."
)

if "--train" in sys.argv:
    algorithm = config.build_algo()
    for _ in range(20):
        print(algorithm.train()["env_runners"]["module_episode_returns_mean"])
