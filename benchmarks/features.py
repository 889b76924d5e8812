"""Every agent, traffic model, control and fidelity, scaling, memory and start-up, on one core.

python benchmarks/features.py
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc

import gymnasium as gym
from timing import measure_rates, pin_to_one_core, print_table, run_selected
from views import (
    CONSTELLATION,
    LEO,
    LEO_UE,
    MIMO,
    MIMO_BS,
    make_single_env_job,
    make_vector_env_job,
)

from raenv.core.lookup import make_task
from raenv.evaluation.rollout import run_rollout
from raenv.leo.detectors.learned import CnnDetector, SetNetDetector
from raenv.leo.settings import LeoSettings
from raenv.policies.agents import bind_agent, list_agents_for


def make_agent_job(env_id, name, slots=1500, **settings):
    """Return a job that runs a fitted agent as `compare` does, and counts its decisions."""
    policy, _ = bind_agent(name, name, make_task(env_id, settings), None)
    slots = 30 if policy.task.is_slow else slots

    def run_job():
        simulator = run_rollout(policy, range(8), range(slots))
        if policy.task.ues_decide:
            return simulator.counts.get_totals().sums["attempts"]
        # The satellite keeps stepping until its barred UEs have finished.
        return simulator.batch.states["slot"].sum()

    return run_job


def benchmark_agents():
    for env_id, reference, settings in (
        # With one attempt each, no agent makes more work for the simulator than another.
        (LEO, "conventional", {"max_attempts": 1, "controls": ("probability", "barring")}),
        (LEO_UE, "conventional", {"max_attempts": 1}),
        (MIMO, "sucre", {}),
    ):
        excluded = ("fixed-partition", "dynamic-partition")
        excluded += ("round-robin", "max-weight", "oracle-backlog")
        names = [name for name in list_agents_for(env_id) if name not in excluded]
        jobs = {
            name: make_agent_job(env_id, name, **settings) for name in names if name != "pretrained"
        }
        speeds = measure_rates(jobs, 3)
        rows = [(name, f"{speeds[reference] / speed:.2f}") for name, speed in speeds.items()]
        print_table(f"Agents on {env_id}", ("", f"Time for a decision over {reference}'s"), rows)


def benchmark_variants():
    cases = {
        "the defaults": {},
        "`fixed` traffic": {"traffic": "fixed"},
        "`wave` traffic": {"traffic": "wave", "arrivals": (20, 45)},
        "a function of time": {"traffic": lambda time_ms: 40},
        "a scalar part": {"backoff_fn": lambda attempt, backoff_ms, draw: draw * backoff_ms},
        "two classes": {"ue_classes": {"a": {"arrivals": 4}, "b": {"arrivals": 36}}},
        "the same with a deadline, a weight and a reserve": {
            "ue_classes": {
                "a": {"arrivals": 4, "deadline_ms": 100, "weight": 5, "preambles": 11},
                "b": {"arrivals": 36},
            }
        },
        "capture": {"step3_receiver": "capture"},
        "SIC with three levels": {"step3_receiver": "sic", "power_levels_db": (0, 6, 12)},
        "two roots": {"preambles": 128},
        "`tr37868`": {"scenario": "tr37868"},
        "`leo-control`": {"scenario": "leo-control"},
        "`leo-burst`": {"scenario": "leo-burst"},
        "`leo-pass`": {"scenario": "leo-pass"},
        "discrete barring": {"controls": "barring", "action_levels": 16},
    }
    jobs = {}
    for name, settings in cases.items():
        jobs |= {
            (name, 1): make_single_env_job(LEO, 4000, **settings),
            (name, 64): make_vector_env_job(LEO, 64, 1000, **settings),
        }
    speeds = measure_rates(jobs, 3)
    rows = [(name, *(f"{1e6 / speeds[name, size]:.2f}" for size in (1, 64))) for name in cases]
    print_table(f"{LEO}, µs a slot", ("", "`gym.make`", "`make_vec` of 64"), rows)


def benchmark_classes():
    rows = []
    for env_id, agent, load, class_loads in (
        (LEO, "p-star", "arrivals", (4, 36)),
        (LEO_UE, "p-star", "arrivals", (4, 36)),
        (MIMO, "sucre", "inactive_ues", (700, 6300)),
        (MIMO_BS, "sucre", "inactive_ues", (700, 6300)),
    ):
        cases = (
            {load: sum(class_loads)},
            {"ue_classes": {"a": {load: class_loads[0]}, "b": {load: class_loads[1]}}},
        )
        jobs = {
            ("compare", n): make_agent_job(env_id, agent, **overrides)
            for n, overrides in enumerate(cases)
        }
        jobs |= {
            ("make", n): make_single_env_job(env_id, 10_000, **overrides)
            for n, overrides in enumerate(cases)
        }
        jobs |= {
            ("vec", n): make_vector_env_job(env_id, 64, 1000, **overrides)
            for n, overrides in enumerate(cases)
        }
        speeds = measure_rates(jobs)
        costs = (
            speeds[interface, 0] / speeds[interface, 1] - 1
            for interface in ("make", "vec", "compare")
        )
        rows.append((env_id, *(f"{cost:.0%}" for cost in costs)))
    print_table("What two classes cost", ("", "`gym.make`", "`make_vec` of 64", "`compare`"), rows)


def measure_peak_memory(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def benchmark_scaling():
    rows = []
    for env_id, agent, default, tenfold in (
        (
            LEO,
            "p-star",
            {"detector": "ideal"},
            {"detector": "ideal", "arrivals": 400, "preambles": 1040},
        ),
        (MIMO, "sucre", {}, {"inactive_ues": 100_000, "pilots": 100}),
        (MIMO_BS, "sucre", {}, {"inactive_ues": 100_000, "pilots": 100}),
        (CONSTELLATION, "random", {}, {"satellites": 30}),
        (CONSTELLATION, "random", {}, {"satellites": 30, "arrivals": 600}),
    ):
        policies = [
            bind_agent(agent, agent, make_task(env_id, overrides), None)[0]
            for overrides in (default, tenfold)
        ]
        jobs = {
            n: lambda p=p: run_rollout(p, range(8), range(1000)) and 1
            for n, p in enumerate(policies)
        }
        small, large = measure_rates(jobs, 3).values()
        peak_bytes = [measure_peak_memory(job) for job in jobs.values()]
        name = f"{env_id} " + " ".join(f"{key}={value}" for key, value in tenfold.items())
        rows.append((name, f"{small / large:.1f}", f"{peak_bytes[1] / peak_bytes[0]:.1f}"))
    print_table(
        "Ten times the load and resources", ("", "Times the time", "Times the memory"), rows
    )


def benchmark_memory():
    rows = []
    for env_id in (LEO, LEO_UE, MIMO):
        make_single_env_job(env_id, 10)()
        tracemalloc.start()
        # Another shadowing, so that the cell's pools are reallocated and counted.
        env = gym.make(env_id, **({"shadowing_db": 9} if env_id == MIMO else {}))
        env.reset(seed=0)
        sizes = []
        for _ in range(2):
            for _ in range(100_000):
                if env.step(env.action_space.sample())[3]:
                    env.reset()
            sizes.append(tracemalloc.get_traced_memory()[0])
        first, growth = sizes[0], sizes[1] - sizes[0]
        tracemalloc.stop()
        rows.append((env_id, f"{first / 1e6:.1f}", f"{growth / 1e6:.2f}"))
    print_table("Memory, MB", ("", "One environment", "Growth in 100,000 more steps"), rows)


def measure_seconds(job):
    start = time.perf_counter()
    job()
    return f"{time.perf_counter() - start:.2f}"


def benchmark_startup():
    def time_process(*arguments, **environment):
        command, variables = [sys.executable, *arguments], os.environ | environment
        return measure_seconds(
            lambda: subprocess.run(command, env=variables, check=True, capture_output=True)
        )

    rows = [
        (f"`raenv {argument}`", time_process("-m", "raenv", argument))
        for argument in ("--help", "list")
    ]
    for env_id in (LEO, MIMO):
        code = f"import gymnasium as g; e = g.make('raenv:{env_id}'); e.reset(); e.step(e.action_space.sample())"  # noqa: E501
        with tempfile.TemporaryDirectory() as cache:
            for state in ("first use", "warm cache"):
                rows.append(
                    (
                        f"To {env_id}'s first step, {state}",
                        time_process("-c", code, RAENV_CACHE=cache),
                    )
                )
        env = gym.make(env_id, render_mode="rgb_array")
        env.reset(seed=0), env.render()
        rows.append(
            (
                f"100 frames of {env_id}",
                measure_seconds(lambda e=env: [e.render() for _ in range(100)]),
            )
        )
    for detector in (CnnDetector, SetNetDetector):
        rows.append(
            (
                f"Training `{detector.__name__}`",
                measure_seconds(detector(LeoSettings.build({})).train),
            )
        )
    print_table("Start-up, drawing and detectors", ("", "Seconds"), rows)


if __name__ == "__main__":
    pin_to_one_core()
    run_selected(
        agents=benchmark_agents,
        variants=benchmark_variants,
        classes=benchmark_classes,
        scaling=benchmark_scaling,
        memory=benchmark_memory,
        slow_things=benchmark_startup,
    )
