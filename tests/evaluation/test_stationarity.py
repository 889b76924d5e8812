"""The warm-up and the `steady` flag cover the state behind every metric."""

import math

import numpy as np
import pytest
from helpers import CHANNEL, LEO, get_agent_scores

import raenv
from raenv.core.lookup import make_task
from raenv.core.metrics import Ratio
from raenv.engine import memory
from raenv.engine.device_episodes import _compute_jain_terms
from raenv.evaluation import scoring
from raenv.evaluation.stationarity import is_window_representative
from raenv.evaluation.statistics import pool_statistics
from raenv.evaluation.warmup import Transient
from raenv.policies.policy import Policy


def estimate_fairness(early, late):
    """Pool Jain's index over the rows of (seeds, devices) deliveries in two equal halves."""
    present = np.ones(early.shape[1])
    terms = (
        _compute_jain_terms(np.array([first, present]), np.array([first + second, 2 * present]))
        for first, second in zip(early, late, strict=True)
    )
    return pool_statistics([[Ratio(*term, maximum=1.0) for term in terms]])


@pytest.mark.parametrize("mean_deliveries", [0.1, 1, 100])
@pytest.mark.parametrize("rates", [(1, 1), (1, 0), (1, 3)])
def test_fairness_estimate_matches_long_run_rates(mean_deliveries, rates):
    means = mean_deliveries * np.repeat(rates, 20_000)
    estimate = estimate_fairness(*np.random.default_rng(0).poisson(means, (2, 8, len(means))))
    expected = np.mean(rates) ** 2 / np.mean(np.square(rates))
    assert estimate.value <= 1
    assert estimate.value == pytest.approx(expected, abs=min(2 * estimate.half_width, 0.05))


def test_fairness_is_one_if_round_exceeds_window():
    early, late = np.tile(np.eye(3)[:2, None], (1, 2, 1))
    assert estimate_fairness(early, late).value == 1


@pytest.mark.parametrize(
    ("settings", "slot_count", "expected"),
    [
        ({}, 7, True),
        ({"traffic": lambda time_ms: 30}, 2_000, True),
        ({"traffic": lambda time_ms: 30 + time_ms / 10_000}, 2_000, False),
        ({"traffic": lambda time_ms: 30 if time_ms < 50_000 else 60}, 2_000, False),
        ({"traffic": lambda time_ms: [30][int(time_ms > 20_000)]}, 2_000, False),
        ({"traffic": "alarms", "arrivals": (1, 9), "alarm_period_ms": 5_000}, 2_000, True),
        ({"traffic": "alarms", "arrivals": (1, 9), "alarm_period_ms": 5_000}, 1_500, False),
        ({"traffic": "burst"}, 1, True),
    ],
)
def test_is_window_representative_detects_unrepresentative_traffic(settings, slot_count, expected):
    measured = range(500, 500 + slot_count)
    assert is_window_representative(make_task(LEO, settings), measured) == expected


def test_seeds_run_in_batches_that_fit_in_memory(monkeypatch):
    assert memory.get_max_batch_size(make_task(LEO, {"devices": 1_000_000})) == 1
    assert memory.get_max_batch_size(make_task(LEO, {})) >= 64
    monkeypatch.setattr(scoring, "probe_transient", lambda *_: Transient())
    batch_sizes, allocate = [], memory.allocate_batch

    def record_allocation(task, size, config):
        batch_sizes.append(size)
        return allocate(task, size, config)

    monkeypatch.setattr(memory, "allocate_batch", record_allocation)
    options = {"seeds": 3, "slots": 12, "warmup": 4, "per_seed": True, "nodes": 3}
    single_batch = raenv.compare(CHANNEL, "random", deadline_ms=5, **options)
    monkeypatch.setattr(memory, "_BATCH_BYTES", 1)
    assert raenv.compare(CHANNEL, "random", deadline_ms=5, **options).equals(single_batch)
    assert batch_sizes == [3, 1, 1, 1]


@pytest.mark.compiled
@pytest.mark.parametrize("agent", ["backoff-aloha", "random"])
def test_starved_nodes_are_not_steady(agent):
    assert not get_agent_scores(CHANNEL, agent, seeds=16)["steady"]


@pytest.mark.compiled
def test_aloha_age_matches_closed_form_with_many_nodes():
    nodes = 300
    choices = np.array([1 - 1 / nodes, 1 / nodes])
    result = get_agent_scores(
        CHANNEL, lambda observations: np.tile(choices, (len(observations), 1)), nodes=nodes, seeds=4
    )
    expected_ms = nodes / (1 - 1 / nodes) ** (nodes - 1)
    assert result["information_age_ms"] == pytest.approx(expected_ms, rel=0.06)
    assert result["fairness"] == pytest.approx(1, abs=0.05)
    assert result["steady"]


@pytest.mark.probed
@pytest.mark.compiled
def test_round_robin_meets_its_bound_with_many_nodes():
    automatic, early = (
        get_agent_scores(
            CHANNEL, "oracle-round-robin", nodes=1_000, seeds=1, slots=200, warmup=warmup
        )
        for warmup in (None, 500)
    )
    assert (automatic["age_ratio"], automatic["fairness"], automatic["steady"]) == (1, 1, True)
    assert not early["steady"]


@pytest.mark.compiled
def test_ages_account_for_failed_packets():
    result = get_agent_scores(LEO, "conventional", devices=20_000, seeds=2)
    expected_ms = 20_000 * 5 / result["successes_per_slot"] + result["success_delay_ms"]
    assert result["information_age_ms"] == pytest.approx(expected_ms, rel=0.03)
    assert result["steady"]


@pytest.mark.compiled
@pytest.mark.parametrize("slots", [1_000, 10_000])
def test_identical_devices_are_fair_in_any_window(slots):
    result = get_agent_scores(LEO, "p-star", devices=100_000, arrivals=10, slots=slots)
    assert result["fairness"] == pytest.approx(1, abs=0.05)
    assert result["steady"]


@pytest.mark.probed
@pytest.mark.compiled
def test_warmup_includes_learning_slots_under_poisson_traffic():
    options = {"traffic": "poisson", "nodes": 4, "seeds": 1, "slots": 200}
    assert get_agent_scores(CHANNEL, "aloha-qt", **options)["warmup"] >= 3_000
    assert not get_agent_scores(CHANNEL, "aloha-qt", warmup=1_500, **options)["steady"]


@pytest.mark.compiled
def test_traffic_function_gets_full_warmup():
    constant = get_agent_scores(LEO, "conventional", traffic=lambda time_ms: 40, seeds=2)
    assert constant["delay_ms"] == pytest.approx(815, rel=0.02)  # as under Poisson traffic
    assert constant["steady"]


class SlowlyConverging(Policy):
    """A single node whose transmit probability rises from 0.5 at a constant backlog."""

    time_constant = 1_000

    def decide(self, observations, context):
        probability = 1 - 0.5 * math.exp(-context.step / self.time_constant)
        return np.tile([1 - probability, probability], (len(observations), 1))


@pytest.mark.probed
@pytest.mark.compiled
def test_warmup_covers_transient_not_visible_in_backlog():
    raenv.AGENTS["slowly-converging"] = SlowlyConverging
    automatic, early = (
        get_agent_scores(CHANNEL, "slowly-converging", nodes=1, warmup=warmup)
        for warmup in (None, 500)
    )
    assert automatic["throughput"] == pytest.approx(1, abs=0.005)
    assert (automatic["steady"], early["steady"]) == (True, False)


@pytest.mark.compiled
def test_drift_undetected_by_probes_is_not_steady(monkeypatch):
    raenv.AGENTS["slowly-converging"] = SlowlyConverging
    monkeypatch.setattr(scoring, "probe_transient", lambda *_: Transient())
    assert not get_agent_scores(CHANNEL, "slowly-converging", nodes=1)["steady"]
