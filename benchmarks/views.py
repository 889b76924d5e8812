"""Each interface's speed on one core, relative to a reference environment in the same run.

python benchmarks/views.py
"""

import importlib.util
import itertools

import gymnasium as gym
import numpy as np
from timing import measure_rates, pin_to_one_core, print_table, run_selected

import raenv

LEO, LEO_UE, MIMO = "LeoRach-v0", "LeoRachUe-v0", "CrowdedMimo-v0"
MIMO_BS, CONSTELLATION = "CrowdedMimoBs-v0", "LeoConstellation-v0"


def precompute_actions(env, count, random=False):
    """Return the paper agent's actions from seed 0, or random actions if `random`."""
    env.action_space.seed(0)
    if random or not hasattr(env.unwrapped, "task"):
        return [env.action_space.sample() for _ in range(min(count, 100))]
    agent = raenv.make_agent(env.unwrapped.task.paper_agent, env, seed=0)
    observation, actions = env.reset(seed=0)[0], []
    for _ in range(count):
        action = agent.predict(observation)[0]
        observation, _, terminated, truncated, _ = env.step(action)
        is_batch = np.ndim(truncated) == 1
        actions.append(action.astype(np.int8) if is_batch and action.ndim == 1 else action)
        if not is_batch and (terminated or truncated):
            observation = env.reset()[0]
    return actions


def make_single_env_job(env_id, steps, **settings):
    env = gym.make(env_id, **settings)
    actions = precompute_actions(env, steps)

    def run_job():
        env.reset(seed=0)
        for action in itertools.islice(itertools.cycle(actions), steps):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps

    return run_job


def make_vector_env_job(env_id, size, steps, random=False, **settings):
    env = gym.make_vec(env_id, size, **settings)
    actions = precompute_actions(env, steps, random)

    def run_job():
        env.reset(seed=0)
        for action in itertools.islice(itertools.cycle(actions), steps):
            env.step(action)
        return steps * size

    return run_job


def make_compare_job(env_id, agent, **settings):
    """Return a job that runs `compare`, and counts UE decisions in measured slots only."""
    options = {"warmup": 0, "slots": 2500, **settings}
    decisions = raenv.records(env_id, agent, **options)["attempts"].sum()

    def run_job():
        raenv.compare(env_id, agent, **options)
        return decisions

    return run_job


def make_parallel_env_job(env, steps, decisions=None):
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    agents = env.possible_agents
    choices = rng.integers(env.action_space(agents[0]).n, size=(8, len(agents))).tolist()
    actions = [dict(zip(agents, row, strict=True)) for row in choices]
    if decisions is not None:
        observations = [env.step(actions[step % 8])[0] for step in range(150)]
        decisions.append(np.mean([[o[0] > 0 for o in slot.values()] for slot in observations]))

    def run_job():
        for action in itertools.islice(itertools.cycle(actions), steps):
            env.step(action)
            if not env.agents:
                env.reset()
        return steps * len(agents)

    return run_job


def make_batched_job(size, steps, **settings):
    env = raenv.batched_env(MIMO, size, **settings)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(2, size=(8, size, env.terminals))

    def run_job():
        for step in range(steps):
            env.step(actions[step % 8])
        return steps * size * env.terminals

    return run_job


def make_per_terminal_job(size, steps, **settings):
    env = raenv.make_sb3_env(MIMO, size, per_terminal=True, **settings)
    env.reset()
    actions = np.random.default_rng(0).integers(2, size=(8, env.num_envs))

    def run_job():
        for step in range(steps):
            env.step(actions[step % 8])
        return steps * env.num_envs

    return run_job


def benchmark_batched_views():
    small, jobs = {"scenario": "mimo-small"}, {}
    for credit in ("difference", "team"):
        settings = small | {"credit": credit}
        jobs[f"`parallel_env`, {credit}"] = make_parallel_env_job(
            raenv.parallel_env(MIMO, **settings), 4000
        )
        for size in (1, 256):
            jobs[f"`batched_env` of {size}, {credit}"] = make_batched_job(
                size, 4000 if size == 1 else 400, **settings
            )
    jobs["`per_terminal=True`, 8 environments"] = make_per_terminal_job(8, 1000, **small)
    jobs["`batched_env` of 64 at the defaults"] = make_batched_job(64, 200)
    report_speeds("Terminals on mimo-small", "Agent-steps a second", next(iter(jobs)), jobs)


def make_mobile_env_job(steps):
    import mobile_env  # noqa: F401

    job = make_single_env_job("mobile-medium-central-v0", steps)
    ues = gym.make("mobile-medium-central-v0").unwrapped.NUM_USERS
    return lambda: job() * ues


def report_speeds(title, unit, reference, jobs):
    speeds = measure_rates(jobs)
    rows = [
        (name, f"{speed:,.0f}", f"{speed / speeds[reference]:.3g}")
        for name, speed in speeds.items()
    ]
    print_table(title, ("", unit, f"Ratio to {reference}"), rows)


def benchmark_gymnasium_views():
    report_speeds(
        "One environment, and slots of a batch",
        "Steps a second",
        "CartPole-v1",
        {
            "CartPole-v1": make_single_env_job("CartPole-v1", 40_000),
            **{f"`gym.make`, {name}": make_single_env_job(name, 40_000) for name in raenv.TASKS},
            f"`make_vec` of 64, {LEO}": make_vector_env_job(LEO, 64, 1000),
            f'`gym.make`, {LEO}, `phy="waveform"`': make_single_env_job(LEO, 200, phy="waveform"),
        },
    )
    report_speeds(
        "Batches of UE decisions",
        "Steps or decisions a second",
        "CartPole-v1 of 1024",
        {
            "CartPole-v1 of 1024": make_vector_env_job("CartPole-v1", 1024, 4000),
            f"`make_vec` of 1024, {MIMO}": make_vector_env_job(MIMO, 1024, 16_000),
            "the same with random actions, so in collapse": make_vector_env_job(
                MIMO, 1024, 16_000, random=True
            ),
            "the same at K0 = 2,000": make_vector_env_job(MIMO, 1024, 4000, inactive_ues=2000),
            f"`make_vec` of 1024, {LEO_UE}": make_vector_env_job(LEO_UE, 1024, 8000),
            "`compare`, `sucre`": make_compare_job(MIMO, "sucre"),
            "`compare`, `sucre`, 64 seeds": make_compare_job(MIMO, "sucre", seeds=64),
            "`compare`, `sucre`, 10 antennas": make_compare_job(MIMO, "sucre", antennas=10),
            "`compare`, `sucre`, 1,000 antennas": make_compare_job(MIMO, "sucre", antennas=1000),
        },
    )


def benchmark_multi_agent_views():
    from mpe2 import simple_spread_v4

    jobs, shares = (
        {"simple_spread": make_parallel_env_job(simple_spread_v4.parallel_env(), 1000)},
        [],
    )
    for env_id, agents in itertools.product((LEO_UE, MIMO), (32, 256, 4096)):
        # The load and the resources grow with the agents, so the active fraction is constant.
        if env_id == MIMO:
            load = {"inactive_ues": 40 * agents, "pilots": max(1, agents // 25)}
        else:
            load = {"arrivals": agents / 25, "preambles": agents // 6, "detector": "ideal"}
        env = raenv.parallel_env(env_id, max_ues=agents, **load)
        job = make_parallel_env_job(env, 400_000 // agents, shares)
        jobs[f"{env_id}, {agents:,} agents, {shares[-1]:.0%} deciding"] = job
    report_speeds("PettingZoo's parallel view", "Agent-steps a second", "simple_spread", jobs)
    if not importlib.util.find_spec("mobile_env"):
        return
    report_speeds(
        "The nearest wireless package",
        "UE-steps a second",
        "mobile-env",
        {
            "mobile-env": make_mobile_env_job(100),
            f"`gym.make`, {MIMO}": make_single_env_job(MIMO, 40_000),
        },
    )


if __name__ == "__main__":
    pin_to_one_core()
    run_selected(
        gymnasium_views=benchmark_gymnasium_views,
        batched_views=benchmark_batched_views,
        multi_agent_views=benchmark_multi_agent_views,
    )
