"""`best-constant` against the best point of a fine grid, on 20 random settings.

python benchmarks/best_constant.py [case indices, from 0 to 19]
"""

import itertools
import sys
import time

import numpy as np
from scipy import stats
from timing import print_table

import raenv
from raenv.core.lookup import make_task
from raenv.core.setting_values import format_settings
from raenv.evaluation.rollout import run_rollout
from raenv_baselines.general.piecewise_constant import BestConstant

MEASURED = range(2000, 3500)  # after the longest stay of a UE in these settings
FINALISTS, SEEDS_FOR_GRID, SEEDS_FOR_FINAL = 8, range(1), range(1, 17)
LEO_CONTROLS = [("barring",), ("backoff",), ("probability",), ("backoff", "barring")]
MIMO_CONTROLS = [
    *[("barring",), ("retry",), ("threshold",), ("retry", "barring"), ("attempts", "barring")],
    *[("threshold", "barring"), ("attempts", "threshold"), ("threshold", "retry")],
]


def draw_settings(rng, case_index):
    """Draw a case, alternating between the stations and cycling through their controls."""
    if case_index % 2:
        env_id, controls = "CrowdedMimoBs-v0", MIMO_CONTROLS[case_index // 2 % len(MIMO_CONTROLS)]
        pilots = int(rng.integers(3, 6))
        settings = {"pilots": pilots, "inactive_ues": pilots * 100 * int(rng.integers(5, 40))}
        barring = {"barring_ms": int(rng.integers(10, 40)), "deadline_ms": 400}
    else:
        env_id, controls = "LeoRach-v0", LEO_CONTROLS[case_index // 2 % len(LEO_CONTROLS)]
        preambles = int(rng.integers(6, 13))
        settings = {"preambles": preambles, "detector": "ideal", "max_multiplicity": 2}
        if rng.random() < 0.5:
            ues = preambles * int(rng.integers(30, 150))
            settings |= {"traffic": "burst", "burst_ues": ues, "burst_ms": 500}
        else:
            settings["arrivals"] = round(preambles * rng.uniform(0.2, 0.9), 1)
        barring = {"barring_ms": int(rng.integers(20, 200)), "deadline_ms": 5000}
    return env_id, settings | {"controls": controls} | (barring if "barring" in controls else {})


def build_grid(actions):
    """Return the distinct actions on a linear and a logarithmic axis per action value."""
    points = 51 if actions.values == 1 else 16
    axis = np.r_[np.linspace(0, 1, points), np.geomspace(1e-3, 1, points)]
    units = np.array(list(itertools.product(axis, repeat=actions.values)))
    physical = np.hstack(list(actions.to_physical(units).values()))
    return units[np.unique(physical, axis=0, return_index=True)[1]]


def evaluate_points(agent, points, seeds):
    """Return the rewards, of shape (points, seeds), from one batched rollout."""
    agent.set_parameters(points.repeat(len(seeds), axis=0))
    env_seeds = [raenv.evaluation_seed(seed) for seed in seeds] * len(points)
    counts = run_rollout(agent, env_seeds, MEASURED).counts
    episode_rewards = [
        agent.task.metrics(counts.get_episode_totals(n))["reward"] for n in range(len(env_seeds))
    ]
    return np.reshape(episode_rewards, (len(points), len(seeds)))


def compare_with_grid(env_id, settings):
    agent = BestConstant.create_unfitted(make_task(env_id, settings))
    points = build_grid(agent.task.actions)
    batches = np.array_split(points, -(-len(points) // 128))  # that fit in the processor's cache
    grid_rewards = np.concatenate(
        [evaluate_points(agent, batch, SEEDS_FOR_GRID).mean(axis=1) for batch in batches]
    )
    start = time.process_time()
    fitted = agent.fit_uncached()
    seconds = time.process_time() - start
    finalists = points[np.argsort(-grid_rewards)[:FINALISTS]]
    fitted_rewards, *finalist_rewards = evaluate_points(
        agent, np.vstack([fitted, finalists]), SEEDS_FOR_FINAL
    )
    best = max(finalist_rewards, key=np.mean)
    gap = (fitted_rewards - best).mean()
    half_width = stats.t.ppf(0.975, len(fitted_rewards) - 1) * stats.sem(fitted_rewards - best)
    is_near, ties = gap >= -0.01 * abs(best.mean()), gap >= -half_width
    return (
        f"{env_id} {format_settings(settings)}",
        format_settings(agent.describe_parameters(fitted)),
        f"{fitted_rewards.mean():.4f}",
        f"{best.mean():.4f}",
        f"{gap:+.4f} ± {half_width:.4f}",
        f"{agent.budget_seconds:.1f}, {seconds:.1f}",
        "within 1%" if is_near else "a tie" if ties else "behind",
    )


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    cases = [draw_settings(rng, case_index) for case_index in range(20)]
    chosen = [cases[int(case_index)] for case_index in sys.argv[1:]] or cases
    headers = ("Settings", "Fit", "Reward", "Grid", "Gap", "Seconds announced, taken", "Result")
    print_table("The fit against the grid", headers, itertools.starmap(compare_with_grid, chosen))
