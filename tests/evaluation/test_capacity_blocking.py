"""The loss rate by which `capacity` judges a load, when requests are blocked."""

import numpy as np
import pytest
from helpers import MIMO, QUICK
from scipy.stats import poisson

import raenv
from raenv.evaluation.capacity import _estimate_loss_rate

BLOCKING = {"max_ues": 6, "max_attempts": 1, "pilots": 4}


def test_loss_rate_counts_failures_among_unblocked_requests():
    settings = BLOCKING | QUICK | {"inactive_ues": 8000}
    pooled = raenv.compare(MIMO, "aloha", **settings).iloc[0]
    blocked, failed = pooled["blocked_rate"], pooled["failure_rate"]
    assert min(blocked, failed) > 0.2
    loss = _estimate_loss_rate(raenv.compare(MIMO, "aloha", per_seed=True, **settings))
    assert loss.value == pytest.approx(blocked + (1 - blocked) * failed)


def test_loss_rate_without_blocking_equals_failure_rate():
    pooled = raenv.compare(MIMO, "aloha", max_attempts=1, **QUICK).iloc[0]
    rows = raenv.compare(MIMO, "aloha", max_attempts=1, per_seed=True, **QUICK)
    loss = _estimate_loss_rate(rows)
    expected = list(pooled[["failure_rate", "failure_rate_ci"]])
    assert [loss.value, loss.half_width] == pytest.approx(expected)


@pytest.mark.slow
def test_capacity_with_blocking_matches_closed_form():
    """Of n requests in a slot, m = min(n, 6) are sent, and m (3/4)^(m - 1) succeed on 4 pilots."""
    result = raenv.capacity(MIMO, "aloha", 0.8, seeds=4, traffic="poisson", **BLOCKING).iloc[0]
    load, counts = result["capacity"] / 1000, np.arange(100)
    sent = counts.clip(max=6)
    successes = poisson.pmf(counts, load) @ (sent * 0.75 ** (sent - 1))
    assert 1 - successes / load == pytest.approx(0.8, abs=0.005)
