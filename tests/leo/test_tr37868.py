"""3GPP TR 37.868 against an external simulator's results and a reference implementation."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import LEO, LEO_UE, get_agent_scores

import raenv
from raenv_baselines.papers import tr37868


@pytest.mark.compiled
def test_reproduction_matches_six_reference_rows(cli):
    cli("reproduce", "tr37868", "--quick", "--jobs", 1)
    rows = pd.read_csv("results/tr37868-table.csv").to_dict("records")
    assert len(rows) == 6
    assert all(
        tr37868.matches_reference(result, metric) for result in rows for metric in tr37868.METRICS
    )
    assert rows[4]["success"] == pytest.approx(0.313, abs=0.01)
    assert "does not hold" not in Path("results/tr37868-report.md").read_text()


def simulate_reference(rng, burst_ues, preambles, max_grants, backoff_ms):
    """Simulate a 2 s burst; return success rate, collision rate, mean attempts and delay in ms."""
    due, admitted, collisions = defaultdict(list), [], 0
    for slot in (rng.beta(3, 4, burst_ues) * 400).astype(int):
        due[slot].append((slot, 1))
    while due:
        ues = due.pop(slot := min(due))
        choices = rng.integers(preambles, size=len(ues))
        counts = np.bincount(choices)
        collisions += (counts > 1).sum()
        collision_free = [n for n in rng.permutation(len(ues)) if counts[choices[n]] == 1]
        detected = [n for n in collision_free if rng.random() < 1 - np.exp(-ues[n][1])]
        grant_indices = {n: grant_index for grant_index, n in enumerate(detected[:max_grants])}
        for n, (first, attempt) in enumerate(ues):
            if n in grant_indices:
                harq_ms = (rng.geometric(0.9, 2) - 1) @ (8, 5)
                subframe = 1 + grant_indices[n] // (max_grants // 5)
                admitted.append((attempt, 5 * (slot - first) + 14 + subframe + harq_ms))
            elif attempt < 10:
                wait = int(np.ceil((8 + backoff_ms * rng.random()) / 5))
                due[slot + wait].append((first, attempt + 1))
    return len(admitted) / burst_ues, collisions / 400 / preambles, *np.mean(admitted, axis=0)


@pytest.mark.compiled
@pytest.mark.parametrize(
    "values", [(3000, 54, 15, 20), (3000, 30, 15, 160), (2500, 64, 5, 40), (4000, 40, 10, 5)]
)
def test_non_default_settings_match_reference_simulator(values):
    rng = np.random.default_rng(0)
    success, collisions, attempts, delay_ms = np.mean(
        [simulate_reference(rng, *values) for _ in range(5)], axis=0
    )
    settings = dict(
        zip(("burst_ues", "preambles", "max_grants", "backoff_ms"), values, strict=True)
    )
    actual = get_agent_scores(
        LEO, "conventional", scenario="tr37868", burst_ms=2000, seeds=32, **settings
    )
    assert [1 - actual["failure_rate"], actual["collision_rate"]] == pytest.approx(
        [success, collisions], abs=0.015
    )
    assert [actual["success_attempts"], actual["success_delay_ms"]] == pytest.approx(
        [attempts, delay_ms], rel=0.04
    )


@pytest.mark.compiled
def test_rar_for_collided_preambles_lowers_success_rate():
    result = get_agent_scores(LEO, "conventional", scenario="tr37868", detector="ideal", seeds=2)
    assert 1 - result["failure_rate"] == pytest.approx(0.18, abs=0.02)


@pytest.mark.compiled
@pytest.mark.parametrize("env_id", [LEO, LEO_UE])
def test_each_harq_retransmission_adds_round_trip(env_id):
    settings = {
        "traffic": "fixed",
        "arrivals": 1,
        "detector": "ideal",
        "rtt_ms": 4,
        "max_attempts": 1,
    }
    harq = {"harq_failure_probability": 0.5, "harq_transmissions": 2}
    ues = raenv.records(env_id, "p-star", **settings, **harq)
    shares = ues.groupby(["admitted", "delay_ms", "energy"]).size() / len(ues)
    first, lost, step3, step4 = 2 * 4 + 11, 2 * 4 + 10 + 64, 8 + 4, 5 + 4
    expected = {
        (True, first, 4): 1 / 4,
        (True, first + step4, 4): 1 / 8,
        (True, first + step3, 7): 1 / 8,
        (True, first + step3 + step4, 7): 1 / 16,
        (False, lost, 4): 1 / 8,
        (False, lost + step3, 7): 1 / 4 + 1 / 16,
    }
    assert shares.to_dict() == pytest.approx(expected, abs=0.012)


@pytest.mark.compiled
def test_custom_delay_percentiles_match_records():
    settings = {"scenario": "tr37868", "burst_ues": 9000, "seeds": 2}
    table = raenv.compare(LEO, "conventional", delay_percentiles=(10, 50, 99.9), **settings)
    delays = raenv.records(LEO, "conventional", **settings).query("admitted")["delay_ms"]
    for level in (10, 50, 99.9):
        expected = np.percentile(delays, level, method="inverted_cdf")
        assert table[f"delay_p{level}_ms"][0] == pytest.approx(expected, rel=0.01)
    assert "delay_p95_ms" not in table
    assert "Delay, 99.9th percentile (ms)" in raenv.to_latex(table, "delay_p99.9_ms")


def test_uniform_traffic_has_constant_rate():
    times = raenv.records(LEO, "p-star", traffic="uniform", burst_ues=6000, burst_ms=3000, seeds=1)
    assert len(times) == 6000
    assert np.histogram(times["arrival_ms"], 3, (0, 3000))[0] == pytest.approx([2000] * 3, rel=0.07)


@pytest.mark.compiled
def test_pretrained_barring_has_lower_delay_than_fixed_factors():
    learned = get_agent_scores(LEO, "pretrained", scenario="tr37868-acb")
    sweep = {"barring": np.linspace(0.3, 0.6, 7)}
    fixed = raenv.compare(
        LEO, "conventional", scenario="tr37868-acb", action_levels=None, sweep=sweep, seeds=4
    )
    assert learned["failure_rate"] < 0.01 < fixed["failure_rate"].max()
    assert learned["delay_ms"] < fixed.query("failure_rate < 0.011")["delay_ms"].min()
