"""MAPPO in TorchRL on `mimo-small`: one shared actor, and a centralised critic on `state()`.

python examples/mappo_torchrl.py [SLOTS] [SEED]     (needs torchrl)
"""

import sys

import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import ExplorationType
from torchrl.modules import MLP, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import raenv

slots = int(sys.argv[1]) if sys.argv[1:] else 150_000
seed = int(sys.argv[2]) if sys.argv[2:] else 0
ENV_ID, SCENARIO, ENV_COUNT, ROLLOUT_STEPS = "CrowdedMimo-v0", "mimo-small", 16, 32
torch.manual_seed(seed)
torch.set_num_threads(1)

# One long episode, so that no rollout has a reset in it.
env = raenv.batched_env(ENV_ID, num_envs=ENV_COUNT, scenario=SCENARIO, episode_slots=10**9)


def build_tensordict(observations):
    """Return the network inputs. The critic gets each terminal's state and the mean state."""
    terminal_state = torch.from_numpy(env.state()).unflatten(-1, (env.terminals, -1))
    mean_state = terminal_state.mean(dim=1, keepdim=True).expand_as(terminal_state)
    state = torch.cat([terminal_state, mean_state], dim=-1)
    fields = {"observation": observations, "deciding": env.deciding, "state": state}
    return TensorDict(fields, batch_size=[ENV_COUNT, env.terminals])


current = build_tensordict(env.reset(seed=1000 * seed)[0])
network = MLP(len(env.observation_names), 2, num_cells=[32, 32])
actor = ProbabilisticActor(
    TensorDictModule(network, ["observation"], ["logits"]),
    in_keys=["logits"],
    distribution_class=torch.distributions.Categorical,
    return_log_prob=True,
    default_interaction_type=ExplorationType.RANDOM,
)
value_network = MLP(current["state"].shape[-1], 1, num_cells=[32, 32])
critic = TensorDictModule(value_network, ["state"], ["state_value"])
# The difference credit rewards an action immediately, so a short horizon is sufficient.
advantages = GAE(gamma=0.3, lmbda=0.5, value_network=critic)
loss = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
optimizer = torch.optim.Adam(loss.parameters(), 3e-3)

for _ in range(max(1, slots // (ENV_COUNT * ROLLOUT_STEPS))):
    steps = []
    with torch.no_grad():
        for _ in range(ROLLOUT_STEPS):
            observations, rewards, *_ = env.step(actor(current)["action"].numpy())
            step, current = current, build_tensordict(observations)
            reward = torch.from_numpy(rewards).float()[..., None]
            # A UE's own episode ends when it has nothing more to decide.
            done = ~current["deciding"][..., None]
            step["next"] = current.select("state").update({"reward": reward, "done": done})
            steps.append(step)
        batch = advantages(torch.stack(steps, dim=-1))
    # An idle terminal's action has no effect, so its samples are excluded.
    batch = batch[batch["deciding"]]
    for _ in range(4):
        for rows in torch.randperm(len(batch)).chunk(4):
            losses = loss(batch[rows])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()


@torch.no_grad()
def predict_probabilities(observations):
    """Return each UE's probability of repeating, from which `compare` samples."""
    return network(torch.from_numpy(observations)).softmax(dim=-1)[:, 1].numpy()


agents = {"random": "random", "mlp-sucre": "mlp-sucre", "mappo": predict_probabilities}
table = raenv.compare(ENV_ID, agents, scenario=SCENARIO)
print(table[["agent", "throughput", "throughput_ci", "failure_rate", "blocked_rate"]])
