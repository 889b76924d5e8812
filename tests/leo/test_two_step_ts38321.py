"""Two-step access against clauses 5.1.4a and 5.1.5 of TS 38.321."""

import numpy as np
import pytest
from helpers import LEO

import raenv

TWO_UES = {"traffic": "burst", "burst_ms": 1, "burst_ues": 2, "detector": "ideal", "rtt_ms": 8}


def withhold_rars(observations):
    return -np.ones((len(observations), 6 * (1 + (observations.shape[1] > 12))))


def get_delays(agent, **settings):
    return sorted(raenv.records(LEO, agent, seeds=2, **TWO_UES | settings)["delay_ms"])


def test_preamble_with_success_rar_gets_no_fallback_rar():
    settings = {"preambles": 1, "two_step_preambles": 1, "max_attempts": 1}
    ues = raenv.records(
        LEO, "conventional", seeds=8, step3_receiver="capture", **TWO_UES | settings
    )
    has_success_rar = (ues["delay_ms"] == 8 + 7).groupby(ues["seed"]).transform("any")
    other_ues = ues[has_success_rar & (ues["delay_ms"] != 8 + 7)]
    assert len(other_ues) >= 2
    # The MsgB window expires, and the energy of 4 has no Msg3 in it.
    outcomes = other_ues[["admitted", "delay_ms", "energy"]].itertuples(index=False, name=None)
    assert set(outcomes) == {(False, 8 + 4 + 10, 4)}


@pytest.mark.parametrize("agent", [withhold_rars, "conventional"], ids=["timeout", "fallback"])
def test_switch_to_four_steps_has_no_backoff(agent):
    settings = {"preambles": 2, "two_step_preambles": 1, "two_step_attempts": 1, "max_attempts": 2}
    expected = get_delays(agent, backoff_ms=0, **settings)
    assert get_delays(agent, backoff_ms=200, **settings) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"preambles": 2, "two_step_attempts": 2, "max_attempts": 2},
        {"preambles": 2, "two_step_attempts": 1, "max_attempts": 2, "two_step": 0},
        {"preambles": 1, "max_attempts": 5},
    ],
    ids=["earlier-msga", "msg1", "no-four-step-pool"],
)
def test_retry_with_same_procedure_has_backoff(settings):
    def get_first_delay(backoff_ms):
        def get_max_backoff(attempt, longest_ms, draw):
            return longest_ms

        fixed = {"two_step_preambles": 1, "backoff_fn": get_max_backoff, "backoff_ms": backoff_ms}
        return get_delays(withhold_rars, **settings | fixed)[0]

    assert get_first_delay(100) - get_first_delay(0) == 100 * (settings["max_attempts"] - 1)
