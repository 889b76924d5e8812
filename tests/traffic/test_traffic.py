import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, MIMO, run_agent_episode
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import raenv

both_systems = pytest.mark.parametrize("env_id", [LEO, MIMO])


def record_arrivals(env_id, **options):
    return raenv.records(env_id, "random", **{"seeds": 1, "warmup": 0} | options)


@pytest.mark.parametrize(("traffic", "variance"), [("poisson", 5), ("binomial", 2.5), ("fixed", 0)])
def test_arrival_counts_have_expected_mean_and_variance(traffic, variance):
    ues = record_arrivals(
        MIMO, traffic=traffic, inactive_ues=10, activation_probability=0.5, slots=5000
    )
    counts = np.bincount(ues["arrival_ms"].astype(int), minlength=5000)
    assert (counts.mean(), counts.var()) == pytest.approx((5, variance), rel=0.06)


@both_systems
def test_burst_is_beta_distributed_and_terminates(env_id):
    settings = {"traffic": "burst", "burst_ues": 5000, "burst_ms": 4000}
    times = record_arrivals(env_id, **settings)["arrival_ms"]
    assert len(times) == 5000
    assert stats.kstest(times / 4000, "beta", (3, 4)).pvalue > 0.001
    _, info = run_agent_episode(
        gym.make(env_id, **settings | {"burst_ues": 50, "burst_ms": 30}), "random"
    )
    assert (info["terminated"], info["truncated"]) == (True, False)


def test_load_range_is_sampled_per_episode():
    ues = record_arrivals(LEO, arrivals=(2, 12), traffic="fixed", seeds=60, slots=50)
    assert stats.kstest(ues.groupby("seed").size() / 50, "uniform", (2, 10)).pvalue > 0.001


def test_wave_traffic_spans_load_range():
    ues = record_arrivals(LEO, arrivals=(2, 20), traffic="wave", wave_ms=20_000, slots=4000)
    counts = ues.groupby(ues["arrival_ms"] // 1000).size() / 200
    assert (counts.min(), counts.max()) == pytest.approx((2, 20), abs=1)


@both_systems
def test_traffic_function_sets_arrival_rate(env_id):
    times = record_arrivals(env_id, traffic=lambda ms: 9 if 400 <= ms < 900 else 0, slots=1000)[
        "arrival_ms"
    ]
    assert 400 <= times.min() <= times.max() < 900
    assert len(times) == pytest.approx(9 * (100 if env_id == LEO else 500), rel=0.1)
    with pytest.raises(raenv.UsageError, match="traffic=<lambda> returned -1"):
        gym.make(env_id, traffic=lambda ms: -1).reset()


@given(times=st.lists(st.integers(0, 700), min_size=1, max_size=30))
def test_trace_is_replayed_completely(times, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.csv"
    path.write_text("arrival_ms\n" + "\n".join(map(str, times)))
    assert list(record_arrivals(MIMO, traffic=path)["arrival_ms"]) == sorted(
        np.array(times) - min(times)
    )


@both_systems
def test_traffic_function_runs_for_traffic_ms(env_id):
    def compute_spike_rate(ms):
        assert ms < 16_000
        return 4 if 1_000 <= ms < 1_200 or 15_000 <= ms < 15_200 else 0

    ues = raenv.records(
        env_id, "random", seeds=1, traffic=compute_spike_rate, traffic_ms=16_000, slot_ms=5
    )
    assert [(ues["arrival_ms"] < 2_000).sum(), (ues["arrival_ms"] > 14_000).sum()] == pytest.approx(
        [160, 160], rel=0.25
    )
    _, info = run_agent_episode(gym.make(env_id, traffic=lambda ms: 2, traffic_ms=30), "random")
    assert (info["terminated"], info["truncated"]) == (True, False)


@pytest.mark.parametrize(
    "settings",
    [
        {"traffic": [0, 7 * 3_600_000]},
        {"traffic": lambda ms: 1, "traffic_ms": 3e7},
        {"satellite_pass": True, "pass_ms": 3e7},
    ],
)
def test_slot_index_overflow_raises_usage_error(settings):
    message = r"slot_ms=0.01. At most 2,000,000,000|at most 2,000,000,000 slots of slot_ms=0.01"
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(LEO, slot_ms=0.01, **settings)
