"""Train the base station and its UEs together, with a small policy gradient for each.

The station sets the attempt limit, and each UE decides whether to repeat its pilot.

python examples/station_and_ues.py [SLOTS]
"""

import sys

import torch
from torch import nn
from torch.distributions import Categorical

import raenv

slots = int(sys.argv[1]) if sys.argv[1:] else 400_000
ENV_ID, ENV_COUNT, PERIOD = "CrowdedMimo-v0", 64, 25
CELL = {"pilots": 2, "inactive_ues": 5_000, "max_ues": 64}
STATION = {"controls": "attempts", "action_levels": 2, "control_period_slots": PERIOD}
torch.manual_seed(0)
torch.set_num_threads(1)

env = raenv.batched_env(ENV_ID, ENV_COUNT, station=True, episode_slots=10**9, **CELL, **STATION)
limit_count = env.single_action_space[1].n
ue_network = nn.Sequential(nn.Linear(len(env.observation_names), 32), nn.Tanh(), nn.Linear(32, 2))
station = nn.Linear(len(env.station_observation_names), limit_count)
optimizer = torch.optim.Adam([*ue_network.parameters(), *station.parameters()], 2e-2)


def compute_objective(policy, choices, rewards):
    """Return the REINFORCE objective, with the batch's mean as the baseline."""
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
    return (policy.log_prob(choices) * advantages).mean()


(observations, station_observations), _ = env.reset(seed=0)
for _ in range(max(1, slots // (ENV_COUNT * PERIOD))):
    broadcast = Categorical(logits=station(torch.from_numpy(station_observations)))
    limit, throughput, ue_objective = broadcast.sample(), torch.zeros(ENV_COUNT), 0
    for _ in range(PERIOD):
        deciding, actions = env.deciding, torch.zeros(ENV_COUNT, env.terminals, dtype=torch.long)
        policy = Categorical(logits=ue_network(torch.from_numpy(observations[deciding])))
        actions[deciding] = choices = policy.sample()
        joint_action = actions.numpy(), limit.numpy()
        (observations, station_observations), (credits, team_rewards), *_ = env.step(joint_action)
        rewards = torch.from_numpy(credits[deciding])
        ue_objective += compute_objective(policy, choices, rewards) / PERIOD
        throughput += torch.from_numpy(team_rewards)
    optimizer.zero_grad()
    (-ue_objective - compute_objective(broadcast, limit, throughput)).backward()
    optimizer.step()

agents = [
    "mlp-sucre",
    raenv.Agent(ue_network, "the UEs alone"),
    raenv.Agent(ue_network, "both", station=station, **STATION),
]
table = raenv.compare(ENV_ID, agents, deterministic=True, **CELL)
print(table[["agent", "throughput", "throughput_ci", "failure_rate", "attempts"]])
