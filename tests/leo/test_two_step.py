"""Two-step random access."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, get_agent_scores

import raenv
from raenv.core.lookup import make_task
from raenv.engine.simulator import Simulator

pytestmark = pytest.mark.compiled

IDEAL = {"detector": "ideal", "rtt_ms": 8}
ONE_BURST = IDEAL | {"traffic": "burst", "burst_ms": 1, "backoff_ms": 0}


@pytest.mark.parametrize(("ues", "preambles", "units"), [(10, 48, 12), (30, 64, 64), (4, 8, 1)])
def test_two_step_metrics_match_closed_form(ues, preambles, units):
    settings = {"preambles": preambles, "two_step_preambles": preambles, "msga_units": units}
    settings |= IDEAL | {"traffic": "fixed", "arrivals": ues, "max_attempts": 1}
    result = get_agent_scores(LEO, "conventional", seeds=16, warmup=0, **settings)
    admitted, msga_success = 1 - result["failure_rate"], (1 - 1 / units) ** (ues - 1)
    assert admitted == pytest.approx((1 - 1 / preambles) ** (ues - 1), abs=0.005)
    assert admitted * result["two_step_rate"] == pytest.approx(msga_success, abs=0.005)
    # The denominator has all MsgA units, and a fallback grant per preamble with an undecoded UE.
    fallbacks = preambles * (1 - (1 - 1 / preambles) ** ues) - ues * msga_success
    assert result["pusch_utilization"] == pytest.approx(
        ues * admitted / (units + fallbacks), rel=0.01
    )


def collect_outcomes(policy, **settings):
    ues = raenv.records(LEO, policy, seeds=20, **ONE_BURST | settings)
    return set(ues[["admitted", "delay_ms", "energy"]].itertuples(index=False, name=None))


def withhold_rars(observations):
    return -np.ones((len(observations), 6 * (1 + (observations.shape[1] > 12))))


def test_each_outcome_has_expected_delay_and_energy():
    one_unit = {"preambles": 2, "two_step_preambles": 2, "msga_units": 1, "max_attempts": 1}
    assert collect_outcomes(withhold_rars, burst_ues=1, **one_unit) == {(True, 8 + 7, 4)}
    assert collect_outcomes(withhold_rars, burst_ues=2, **one_unit) == {(False, 8 + 4 + 10, 4)}
    by_fallback = {(True, 2 * 8 + 14, 7), (False, 2 * 8 + 13 + 64, 7)}
    assert collect_outcomes("conventional", burst_ues=2, **one_unit) == by_fallback


@pytest.mark.parametrize("tries", [1, 4])
def test_ue_switches_to_four_steps_after_two_step_attempts(tries):
    settings = {"preambles": 2, "two_step_preambles": 1, "two_step_attempts": tries}
    ((_, _, energy),) = collect_outcomes(withhold_rars, burst_ues=2, **settings)
    assert energy == 4 * tries + (10 - tries)


def is_snr_high(snr_db):
    return snr_db > -10


def test_two_step_setting_selects_procedure():
    def measure_two_step_rate(**settings):
        light_load = {"two_step_preambles": 52, "arrivals": 0.2, "seeds": 16, "warmup": 0}
        return get_agent_scores(LEO, "p-star", **IDEAL | light_load | settings)["two_step_rate"]

    assert measure_two_step_rate(two_step=0.3) == pytest.approx(0.3, abs=0.02)
    assert measure_two_step_rate(two_step=is_snr_high, snr_db=-11) == 0
    assert measure_two_step_rate(two_step=is_snr_high, snr_db=-9) > 0.99


def test_two_step_control_sets_selection_probability():
    settings = {"two_step_preambles": 52, "controls": ("probability", "two_step"), **IDEAL}
    env = gym.make(LEO, arrivals=0.5, episode_slots=5000, **settings)
    action = env.unwrapped.encode_action(probability=1, two_step=0.7)
    env.reset(seed=0)
    *_, info = [env.step(action) for _ in range(5000)][-1]
    assert info["metrics"]["two_step_rate"] == pytest.approx(0.7, abs=0.03)


def test_step3_receiver_decodes_msga_payloads():
    settings = {"preambles": 4, "two_step_preambles": 4, "msga_units": 1, "max_attempts": 1}
    settings |= {"step3_receiver": "capture", "traffic": "fixed", "arrivals": 2, **IDEAL}
    simulator = Simulator(make_task(LEO, settings), 1, as_python=True)
    simulator.seed([0])
    simulator.restart([0])
    for _ in range(1000):
        simulator.step(-np.ones((1, 6)))  # no fallback
    threshold = 10**0.3
    captured = 1 - simulator.counts.compute_metrics(0)["failure_rate"]
    assert captured == pytest.approx(np.exp(-threshold / 100) / (1 + threshold), abs=0.025)


def test_two_step_preambles_form_separate_pool():
    classes = {"urgent": {"preambles": 20}, "other": {}}
    pools = make_task(LEO, {"two_step_preambles": 30, "ue_classes": classes}).settings.pools
    assert [pool[:2] for pool in pools] == [("urgent", 20), ("other", 54), ("two_step", 30)]
    assert "two_step_rate" not in make_task(LEO, {}).all_metrics


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"two_step_preambles": 105}, "two_step_preambles=105 is more than preambles=104"),
        ({"two_step_preambles": 8, "msga_units": 9}, "msga_units=9 is more than"),
        ({"two_step_preambles": 104, "two_step": 0.5}, "leaves none for four steps"),
        ({"controls": "two_step"}, "no effect without two_step_preambles"),
        (
            {"two_step_preambles": 8, "controls": "two_step", "two_step": abs},
            "cannot be a function",
        ),
        ({"two_step_preambles": 8, "ue_classes": {"a": {"preambles": 99}}}, "does not fit"),
    ],
)
def test_invalid_two_step_settings_raise_usage_error(settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(LEO, **settings)
