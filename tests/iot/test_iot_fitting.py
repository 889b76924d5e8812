"""The general fitted baselines on the IoT ids."""

import pytest
from helpers import IOT, IOT_UE, IOT_WITHOUT_ORBITS

import raenv

pytestmark = pytest.mark.compiled


@pytest.mark.parametrize("env_id", [IOT, IOT_UE])
def test_best_constant_sends_replicas_where_they_are_cancelled(env_id, monkeypatch):
    monkeypatch.setattr("raenv_baselines.fitting.policies.TunedRule.budget_seconds", 0.5)
    settings = {"cancellation_rounds": 20, "max_attempts": 1, "deadline_ms": 5000}
    settings |= IOT_WITHOUT_ORBITS
    table = raenv.compare(
        env_id, ["immediate", "best-constant"], seeds=2, slots=300, warmup=20, **settings
    )
    assert table["failure_rate"][1] < 0.05 < 0.2 < table["failure_rate"][0]
    assert table["mean_replicas"][1] > 2
