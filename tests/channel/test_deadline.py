"""A packet on the shared channel is delivered or fails, and all metrics agree on which."""

import pytest
from helpers import CHANNEL, always_transmit, get_agent_scores

PERIODIC = {"nodes": 1, "traffic": "periodic", "period_ms": 20, "feedback_delay_slots": 8}
WINDOW = {"seeds": 1, "slots": 200, "warmup": 40, "objective": "throughput"}


@pytest.mark.parametrize(("deadline_ms", "expected_delay_ms"), [(1, 1), (5, 5), (9, 9), (15, 9)])
def test_packet_is_delivered_despite_late_feedback(deadline_ms, expected_delay_ms):
    scores = get_agent_scores(
        CHANNEL, always_transmit, deadline_ms=deadline_ms, **PERIODIC, **WINDOW
    )
    assert scores["failure_rate"] == 0
    assert scores["throughput"] == scores["successes_per_slot"] == scores["reward"] == 1 / 20
    assert scores["delay_ms"] == expected_delay_ms
    assert scores["information_age_ms"] == pytest.approx(10.5)


def test_packet_fails_if_slot_ends_after_deadline():
    scores = get_agent_scores(CHANNEL, always_transmit, deadline_ms=0.5, **PERIODIC, **WINDOW)
    assert scores["failure_rate"] == 1
    assert scores["throughput"] == scores["successes_per_slot"] == scores["reward"] == 0
    assert scores["information_age_ms"] > 100


@pytest.mark.slow
@pytest.mark.parametrize("deadline_ms", [2.5, 5, 12])
def test_deliveries_equal_successes_under_contention(deadline_ms):
    settings = PERIODIC | {"nodes": 6, "period_ms": 10, "deadline_ms": deadline_ms}
    scores = get_agent_scores(CHANNEL, "random", **settings, **WINDOW)
    assert 0 < scores["failure_rate"] < 1
    assert scores["throughput"] == scores["successes_per_slot"] == pytest.approx(scores["reward"])
