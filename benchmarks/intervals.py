"""How often `compare`'s 95% intervals cover the long-run value.

python benchmarks/intervals.py [TABLES]

Every table has seeds of its own. The long-run value comes from a far larger run on other seeds,
after a long warm-up that is set by hand.
"""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import print_table

import raenv
from raenv.evaluation.statistics import estimate_mean
from raenv_agents.training import train

LEO, MIMO = "LeoRach-v0", "CrowdedMimo-v0"
TABLES = int(sys.argv[1]) if sys.argv[1:] else 300
TRAININGS, SHORT = 30, {"steps": 250_000}


def format_coverage(metrics, hits):
    return ", ".join(
        f"`{name}` {np.mean(metric_hits):.1%}"
        for name, metric_hits in zip(metrics, hits, strict=True)
    )


def measure_coverage(env_id, agent, metrics, seeds=8, long_seeds=1024, long_warmup=1500, **options):
    reference_seeds = range(10**6, 10**6 + long_seeds)
    reference = raenv.compare(
        env_id, agent, seeds=reference_seeds, warmup=long_warmup, **options
    ).iloc[-1]
    hits = []
    for first in range(0, TABLES * seeds, seeds):
        row = raenv.compare(env_id, agent, seeds=range(first, first + seeds), **options).iloc[-1]
        hits.append([abs(row[name] - reference[name]) <= row[f"{name}_ci"] for name in metrics])
    return format_coverage(metrics, np.transpose(hits))


def measure_pooled_coverage():
    """Measure coverage for samples of three short PPO trainings, against the mean of all.

    Each training runs on the seeds of all its tables in one batch, and `summary` then pools a
    table's rows as `compare` does.
    """
    drawn = np.random.default_rng(0).integers(TRAININGS, size=(TABLES, 3))
    seeds, scores = np.arange(TABLES * 8).reshape(TABLES, 8), []
    with tempfile.TemporaryDirectory() as output_directory:
        for training_index in range(TRAININGS):
            run = train(
                LEO,
                Path(output_directory, str(training_index)),
                seed=training_index,
                hyperparameters=SHORT,
            )
            training_seeds = seeds[(drawn == training_index).any(axis=1)].ravel()
            scores.append(
                raenv.compare(LEO, run, seeds=training_seeds, per_seed=True).set_index("seed")
            )
    hits = {"delay_ms": [], "reward": []}
    for name, table in itertools.product(hits, range(TABLES)):
        reference = np.mean([score[name].mean() for score in scores])
        rows = [scores[training_index].loc[seeds[table]] for training_index in drawn[table]]
        estimate = estimate_mean(
            *([row[column] for row in rows] for column in (name, f"{name}_weight"))
        )
        hits[name].append(abs(estimate.value - reference) <= estimate.half_width)
    return format_coverage(hits, hits.values())


OVER_LOADS = {"seeds": 64, "long_seeds": 6000, "slots": 250}
CASES = {
    "One agent: `p-star`": lambda: measure_coverage(
        LEO, "p-star", ["delay_ms", "throughput", "attempts"]
    ),
    "Three PPO trainings": measure_pooled_coverage,
    "A paired difference: `dcra` − `p-star`": lambda: measure_coverage(
        LEO, "dcra", ["delay_ms_diff", "reward_diff"], baseline="p-star"
    ),
    "A range of loads: `p-star` at 10 to 60": lambda: measure_coverage(
        LEO, "p-star", ["delay_ms", "throughput"], arrivals=(10, 60), **OVER_LOADS
    ),
    "A range of loads: `mlp-sucre` on `mimo-mixed`": lambda: measure_coverage(
        MIMO,
        "mlp-sucre",
        ["failure_rate", "throughput"],
        long_warmup=500,
        scenario="mimo-mixed",
        **OVER_LOADS,
    ),
}

if __name__ == "__main__":
    rows = ((name, measure()) for name, measure in CASES.items())
    print_table(f"Coverage over {TABLES} tables", ("", "Covered"), rows)
