"""The shared channel and LEO's options through every interface, and the tools, small and large.

python benchmarks/sizes.py [views] [agents] [tools]
"""

import io

import numpy as np
from features import make_agent_job
from timing import measure_rates, pin_to_one_core, print_table, run_selected
from views import LEO, LEO_UE, MIMO, make_parallel_env_job, make_single_env_job, make_vector_env_job

import raenv
from raenv.core.lookup import make_task
from raenv.evaluation.rollout import run_rollout
from raenv.policies.agents import bind_agent

CHANNEL, ENVS = "SharedChannel-v0", 16
BEAMS = {"scenario": "leo-beams"}
CASES = {
    "3 nodes": (CHANNEL, {"nodes": 3}),
    "1,000 nodes on 16 channels": (CHANNEL, {"nodes": 1000, "channels": 16}),
    "12 nodes, `history=200`": (CHANNEL, {"nodes": 12, "history": 200}),
    "500 nodes, `events`": (CHANNEL, {"scenario": "channel-events", "nodes": 500}),
    "LEO's defaults": (LEO, {}),
    "7 beams, 2 lit": (LEO, BEAMS | {"beams": 7, "lit_beams": 2, "arrivals": 40}),
    "91 beams, 4 lit": (LEO, BEAMS | {"beams": 91}),
    "two-step access": (LEO, {"two_step_preambles": 30, "two_step": 0.3}),
    "LEO's UEs": (LEO_UE, {}),
    "100,000 LEO devices": (LEO_UE, {"devices": 100_000}),
}


def make_step_job(env, shape, choices, steps):
    actions = np.random.default_rng(0).integers(choices, size=(8, *shape))
    env.reset()

    def run_job():
        for step in range(steps):
            env.step(actions[step % 8])
        return steps * int(np.prod(shape))

    return run_job


def make_interface_jobs(env_id, settings):
    task = make_task(env_id, settings)
    jobs = {
        "`gym.make`": make_single_env_job(env_id, 3000, **settings),
        "`make_vec`": make_vector_env_job(env_id, ENVS, 500, **settings),
        "`compare`": make_agent_job(env_id, task.paper_agent, slots=100, **settings),
    }
    if task.ues_decide:
        batch = raenv.batched_env(env_id, ENVS, **settings)
        terminal_env = raenv.make_sb3_env(env_id, ENVS, per_terminal=True, **settings)
        choices, steps = task.actions.sizes[0], max(5, 4000 // batch.terminals)
        jobs["`batched_env`"] = make_step_job(batch, (ENVS, batch.terminals), choices, steps)
        jobs["`per_terminal`"] = make_step_job(
            terminal_env, (terminal_env.num_envs,), choices, steps
        )
        jobs["`parallel_env`"] = make_parallel_env_job(
            raenv.parallel_env(env_id, **settings), 4 * steps
        )
    return jobs


def benchmark_views():
    speeds = {name: measure_rates(make_interface_jobs(*case), 3) for name, case in CASES.items()}
    headers = list(speeds["3 nodes"])
    rows = [
        (
            name,
            *(
                f"{1e6 / case_speeds[interface]:.2f}" if interface in case_speeds else ""
                for interface in headers
            ),
        )
        for name, case_speeds in speeds.items()
    ]
    print_table("µs for a station's slot, or for one UE's step", ("", *headers), rows)


def make_rollout_job(env_id, name, settings):
    policy = bind_agent(name, name, make_task(env_id, settings), None)[0]
    return lambda: run_rollout(policy, range(8), range(200)).batch.states["slot"].sum()


def benchmark_agents():
    """Time the stateful baselines. Fitted baselines would need a fit at each size."""
    names, rows = ("random", "backoff-aloha", "frame-learner", "aloha-qt"), []
    for nodes in (3, 300):
        speeds = measure_rates(
            {name: make_rollout_job(CHANNEL, name, {"nodes": nodes}) for name in names}, 3
        )
        rows.append((f"{nodes} nodes", *(f"{1e6 / nodes / speeds[name]:.2f}" for name in names)))
    print_table("µs for a node's slot in `compare`", ("", *names), rows)


def benchmark_tools():
    def make_plot_job(slots):
        ues = raenv.records(LEO, "p-star", slots=slots)
        name = f"`plot_cdf` of {len(ues):,} UEs"
        return {name: lambda: raenv.plot_cdf(ues).savefig(io.BytesIO())}

    jobs = make_plot_job(10) | make_plot_job(10_000)
    for env_id, agent, settings in (
        (LEO, "p-star", {}),
        (MIMO, "sucre", {}),
        (MIMO, "sucre", {"pilots": 100}),
        (CHANNEL, "backoff-aloha", {"traffic": "poisson"}),
    ):
        name = f"`capacity` of `{agent}`" + "".join(f" {k}={v}" for k, v in settings.items())
        jobs[name] = lambda case=(env_id, agent), overrides=settings: raenv.capacity(
            *case, **overrides
        )
    speeds = measure_rates(
        {name: lambda job=job: job() is None or 1 for name, job in jobs.items()}, 1
    )
    rows = [(name, f"{1 / speed:.2f}") for name, speed in speeds.items()]
    print_table("Tools", ("", "Seconds"), rows)


if __name__ == "__main__":
    pin_to_one_core()
    run_selected(views=benchmark_views, agents=benchmark_agents, tools=benchmark_tools)
