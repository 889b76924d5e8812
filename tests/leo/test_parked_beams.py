"""Parking the UEs of dark beams gives the trajectory of postponing them in every slot."""

import numpy as np
import pytest
from helpers import LEO

from raenv.core.lookup import make_task
from raenv.engine.base_simulator import BaseSimulator
from raenv.leo.base import LeoSystem

CELL = {"beams": 4, "lit_beams": 1, "preambles": 4, "detector": "ideal", "arrivals": 2}


def record_trajectory(settings):
    simulator = BaseSimulator(make_task(LEO, CELL | settings), 1, truth=True, as_python=True)
    simulator.seed([0])
    simulator.restart([0])
    rng, rows = np.random.default_rng(0), []
    for _ in range(40):
        simulator.step(rng.uniform(-1, 1, simulator.actions.shape))
        values = simulator.get_observations(), simulator.get_truths(), simulator.rewards[None]
        rows.append(np.hstack(values))
    return np.array(rows), simulator.counts.count_requests(0)


@pytest.mark.parametrize(
    "settings",
    [
        {"controls": ("beams",), "deadline_ms": 60, "rtt_ms": 0, "backoff_ms": 0, "slot_ms": 10},
        {"controls": ("beams", "barring"), "barring_ms": 6, "devices": 20, "deadline_ms": 80},
    ],
)
def test_parking_changes_no_draw(settings, monkeypatch):
    actual, actual_counts = record_trajectory(settings)
    monkeypatch.setattr(LeoSystem, "parking_groups", 0)
    expected, expected_counts = record_trajectory(settings)
    assert expected_counts["gave_up"] > 0
    assert actual_counts == expected_counts
    np.testing.assert_array_equal(actual, expected)
