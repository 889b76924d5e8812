"""The capacity search, and the waveform cost of a short comparison."""

import math

import pytest
from helpers import LEO, MIMO, get_agent_scores

import raenv
from raenv.leo.detection import Detection


@pytest.mark.slow
def test_capacity_of_p_star_is_failure_limited_and_dra_is_recovery_limited():
    p_star, dra = raenv.capacity(LEO, ["p-star", "dra"], seeds=4).itertuples()
    assert 56 <= p_star.capacity <= 57
    assert 55 < p_star.capacity_low <= p_star.capacity < p_star.capacity_high < 58
    assert (p_star.setting, p_star.limited_by, dra.limited_by) == (
        "arrivals",
        "failures",
        "recovery",
    )
    assert dra.capacity < 38
    assert (
        get_agent_scores(LEO, "dra", arrivals=38, seeds=2)["failure_rate"] < 0.01
    )  # despite no recovery


@pytest.mark.slow
def test_single_attempt_aloha_capacity_matches_closed_form():
    """A UE avoids collision with probability exp(-load per pilot)."""
    result = raenv.capacity(MIMO, "aloha", 0.3, max_attempts=1).iloc[0]
    assert result["capacity_low"] < -10_000 * math.log(0.7) < result["capacity_high"]
    assert result["capacity_high"] < 1.08 * result["capacity_low"]


def test_capacity_is_zero_without_admissions():
    result = raenv.capacity(
        MIMO, lambda observations: 0 * observations[:, 0], seeds=2, slots=200
    ).iloc[0]
    assert (result["capacity"], result["capacity_low"]) == (0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"failure_rate": 1}, "between 0 and 1"),
        ({"arrivals": 30}, "searches over arrivals"),
        ({"scenario": "leo-burst"}, "one steady load"),
        ({"seeds": 1}, "two seeds"),
    ],
)
def test_invalid_capacity_argument_raises_usage_error(options, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.capacity(LEO, "p-star", **options)


@pytest.mark.probed
def test_probe_runs_do_not_simulate_waveform(monkeypatch):
    calls, classify = [], Detection.classify_slot
    monkeypatch.setattr(
        Detection, "classify_slot", lambda *args: calls.append(1) or classify(*args)
    )
    result = get_agent_scores(
        LEO, "p-star", phy="waveform", arrivals=5, seeds=2, slots=30, warmup=20
    )
    assert 100 <= len(calls) < 200
    assert result["recovers"]
    assert "found with the detector's table" in result["window"]
