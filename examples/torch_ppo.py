"""PPO in one file, in plain torch, on `gym.make_vec`.

python examples/torch_ppo.py [STEPS]
"""

import sys

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Normal

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
ENV_ID, ENV_COUNT, ROLLOUT_STEPS, GAMMA, LAMBDA, CLIP = "LeoRach-v0", 64, 64, 0.9, 0.8, 0.2
torch.manual_seed(0)
torch.set_num_threads(1)

env = gym.make_vec(ENV_ID, ENV_COUNT)
(observation_size,) = env.single_observation_space.shape
(action_size,) = env.single_action_space.shape


def build_network(output_size):
    return nn.Sequential(nn.Linear(observation_size, 32), nn.Tanh(), nn.Linear(32, output_size))


actor, critic = build_network(action_size), build_network(1)
log_std = nn.Parameter(-torch.ones(action_size))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], 3e-3)


def compute_log_prob(observations, actions):
    return Normal(actor(observations), log_std.exp()).log_prob(actions).sum(dim=-1)


@torch.no_grad()
def collect_rollout(observations, done):
    """Return one rollout with its advantages, and the final `observations` and `done` flags."""
    rows = []
    for _ in range(ROLLOUT_STEPS):
        action = Normal(actor(observations), log_std.exp()).sample()
        transition = env.step(action.numpy())[:4]
        next_observations, reward, terminated, truncated = map(torch.from_numpy, transition)
        value = critic(observations)[:, 0]
        # Truncation does not end the traffic, so the next state's value is still bootstrapped.
        next_value = critic(next_observations)[:, 0] * ~terminated
        error = reward.float() + GAMMA * next_value - value
        # The step after an episode's end only resets it, and is left out.
        rows.append([observations, action, value, error, ~done])
        observations, done = next_observations, terminated | truncated
    states, actions, values, advantages, valid = map(torch.stack, zip(*rows, strict=True))
    for step in reversed(range(ROLLOUT_STEPS - 1)):
        advantages[step] += GAMMA * LAMBDA * advantages[step + 1] * valid[step + 1]
    batch = states, actions, compute_log_prob(states, actions), advantages, values + advantages
    return [column[valid] for column in batch], observations, done


observations = torch.from_numpy(env.reset(seed=0)[0])
done = torch.zeros(ENV_COUNT, dtype=torch.bool)
for _ in range(max(1, steps // (ENV_COUNT * ROLLOUT_STEPS))):
    batch, observations, done = collect_rollout(observations, done)
    states, actions, old_log_probs, advantages, returns = batch
    advantages = (advantages - advantages.mean()) / advantages.std()
    for _ in range(4):
        for rows in torch.randperm(len(states)).chunk(4):
            ratio = (compute_log_prob(states[rows], actions[rows]) - old_log_probs[rows]).exp()
            surrogates = torch.stack([ratio, ratio.clamp(1 - CLIP, 1 + CLIP)]) * advantages[rows]
            error = critic(states[rows])[:, 0] - returns[rows]
            optimizer.zero_grad()
            (error.square().mean() / 2 - surrogates.amin(dim=0).mean()).backward()
            optimizer.step()

table = raenv.compare(ENV_ID, {"p-star": "p-star", "PPO": actor})
print(table[["agent", "delay_ms", "delay_ms_ci", "reward"]])
