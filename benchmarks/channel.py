"""Scores of trained policies on the shared channel, and its simulation speed.

python benchmarks/channel.py [neighbours] [defaults] [memory] [speed]
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from timing import pin_to_one_core, print_table, run_selected
from views import make_vector_env_job, report_speeds

import raenv
from raenv.core.lookup import make_task
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.training import create_model, train
from raenv_baselines.fitting.fine_tuning import fine_tune

CHANNEL, TDMA = "SharedChannel-v0", {"tdma": "0110010000"}


def evaluate_agent(agent, metric, **settings):
    row = raenv.compare(CHANNEL, [agent], **settings).iloc[0]
    return f"{row[metric]:.3f} ± {row[f'{metric}_ci']:.3f}"


def train_and_evaluate(metric, algorithm="ppo", seed=0, hyperparameters=None, **settings):
    """Return the score after `raenv train`, and the training's CPU seconds."""
    raenv.batched_env(CHANNEL, **settings)  # so that compiling is not counted
    with tempfile.TemporaryDirectory() as output_directory:
        options = {"algorithm": algorithm, "seed": seed, "hyperparameters": hyperparameters}
        start = time.process_time()
        run = train(CHANNEL, Path(output_directory) / "run", **options, **settings)
        seconds = time.process_time() - start
        return evaluate_agent(run, metric, **settings), f"{seconds:.0f}"


def benchmark_neighbours():
    single_node = {"nodes": 1, "objective": "throughput"}
    optima = [([TDMA], 1), ([TDMA, {"aloha": 0.2}], 0.8), ([{"window": 4}], 0.7)]
    rows = (
        (n, best, *train_and_evaluate("throughput", neighbours=n, **single_node))
        for n, best in optima
    )
    print_table("One node", ("Neighbours", "Optimum", "PPO", "Seconds"), rows)


def benchmark_defaults():
    rows = ((seed, *train_and_evaluate("age_ratio", seed=seed)) for seed in range(3))
    print_table("The defaults", ("Seed", "`age_ratio`", "Seconds"), rows)


def evaluate_methods(scenario, metric, baseline, history):
    settings = {"scenario": scenario}
    yield f"`{baseline}`", evaluate_agent(baseline, metric, **settings), ""
    task, start = make_task(CHANNEL, settings), time.process_time()
    values = get_tuned_hyperparameters(task, "ppo", {})
    model = create_model(task, "ppo", values, seed=0).learn(values["steps"])
    yield "PPO", evaluate_agent(model, metric, **settings), f"{time.process_time() - start:.0f}"
    fine_tune(model.policy, [(task, 1)], [], seconds=30)
    seconds = time.process_time() - start
    yield (
        "PPO, then CMA-ES on its last layer",
        evaluate_agent(model, metric, **settings),
        f"{seconds:.0f}",
    )
    yield f"PPO with `history={history}`", *train_and_evaluate(metric, history=history, **settings)
    yield "Recurrent PPO", *train_and_evaluate(metric, "recurrent-ppo", **settings)


def benchmark_memory():
    for case in (
        ("channel-ack", "age_ratio", "keep-slot", 32),
        ("channel-coexist", "throughput", "frame-learner", 64),
    ):
        print_table(case[0], ("Agent", f"`{case[1]}`", "Seconds"), evaluate_methods(*case))


def make_node_step_job(size, nodes, steps):
    env = raenv.batched_env(CHANNEL, size, nodes=nodes)
    env.reset(seed=0)
    actions = (np.random.default_rng(0).random((8, size, nodes)) < 1 / nodes).astype(int)

    def run_job():
        for step in range(steps):
            env.step(actions[step % 8])
        return steps * size * nodes

    return run_job


def benchmark_speed():
    jobs = {"CartPole-v1 of 1024": make_vector_env_job("CartPole-v1", 1024, 2000)}
    for size, nodes in ((256, 16), (4, 1000), (1, 16), (1, 1000)):
        steps = min(1_000_000 // (size * nodes), 10_000)
        jobs[f"`batched_env` of {size}, {nodes:,} nodes"] = make_node_step_job(size, nodes, steps)
    report_speeds("The shared channel", "Node-steps a second", "CartPole-v1 of 1024", jobs)


if __name__ == "__main__":
    pin_to_one_core()
    run_selected(
        neighbours=benchmark_neighbours,
        defaults=benchmark_defaults,
        memory=benchmark_memory,
        speed=benchmark_speed,
    )
