import gymnasium as gym
import numpy as np

import raenv

LEO, LEO_UE, MIMO = PAPER_IDS = ("LeoRach-v0", "LeoRachUe-v0", "CrowdedMimo-v0")
MIMO_BS, CONSTELLATION = "CrowdedMimoBs-v0", "LeoConstellation-v0"
CHANNEL = "SharedChannel-v0"
IOT, IOT_UE = IOT_IDS = ("LeoIot-v0", "LeoIotUe-v0")
# The ids whose UEs are requests, which are assigned to terminals and support `ue_classes`.
ACCESS_IDS = (*PAPER_IDS, MIMO_BS, CONSTELLATION, *IOT_IDS)
ACCESS_UE_IDS = (LEO_UE, MIMO, CONSTELLATION, IOT_UE)
IDS, UE_IDS = (*ACCESS_IDS, CHANNEL), (*ACCESS_UE_IDS, CHANNEL)
QUICK = {"seeds": 2, "slots": 100, "warmup": 20}
# The IoT ids with anonymous UEs, and one satellite that never sets.
IOT_WITHOUT_ORBITS = {"orbits": None, "devices": None}


def make_covered_settings(env_id):
    """Return settings under which most slots have attempts, with the default kernel of `env_id`."""
    covered = {"orbits": "iridium", "latitude_deg": 70, "elevation_deg": 8, "period_ms": 50_000}
    return covered if env_id in IOT_IDS else {}


def make_load_settings(env_id, factor):
    """Return the settings for `factor` times the default load."""
    if env_id in (MIMO, MIMO_BS):
        return {"inactive_ues": int(10_000 * factor)}
    if env_id == CHANNEL:
        return {"traffic": "poisson", "arrivals": 0.3 * factor}
    if env_id in IOT_IDS:
        return {"devices": 500, "arrivals": 0.14 * factor}
    return {"arrivals": 40 * factor} | (
        {"background": 20 * factor} if env_id == CONSTELLATION else {}
    )


def make_constant_station_policy(settings, env_id=LEO, **values):
    """Return a station policy whose constant action encodes the physical `values`."""
    action = gym.make(env_id, **settings).unwrapped.encode_action(**values)
    return lambda observations: np.stack([action] * len(observations))


def always_transmit(observations):
    return np.ones(len(observations), int)


def record_random_trace(env, steps, seed=None, action_seed=0):
    """Return flattened observations and rewards of random actions; `seed=False` skips the reset."""
    env.action_space.seed(action_seed)
    trace = [] if seed is False else [env.reset(seed=seed)[0].ravel()]
    for _ in range(steps):
        observation, reward, *_ = env.step(env.action_space.sample())
        trace += [observation.ravel(), np.ravel(reward)]
    return np.concatenate(trace)


def run_agent_episode(env, agent, seed=0):
    """Run one episode, and return its total reward and final info."""
    if isinstance(agent, str):
        agent = raenv.make_agent(agent, env, seed=seed % 2**32)
    observation, state, episode_return = env.reset(seed=seed)[0], None, 0.0
    while True:
        action, state = agent.predict(observation, state, deterministic=True)
        observation, reward, terminated, truncated, info = env.step(action)
        episode_return += reward
        if terminated or truncated:
            return episode_return, info | {"terminated": terminated, "truncated": truncated}


def get_agent_scores(env_id, agent, **options):
    return raenv.compare(env_id, [agent], **options).iloc[0]


def make_terminal_settings(env_id, count):
    """Return the setting for `count` agents (at most 20 nodes, or 500 IoT devices)."""
    if env_id in IOT_IDS:
        return {"devices": min(count, 500)}
    return {"nodes": min(count, 20)} if env_id == CHANNEL else {"max_ues": count}
