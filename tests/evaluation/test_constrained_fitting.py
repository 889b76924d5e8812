"""Fitted baselines maximize the reward within the constraints."""

import numpy as np
import pytest
from helpers import LEO

import raenv
from raenv.core.lookup import make_task
from raenv.engine.layout import make_record_types
from raenv_baselines.fitting import policies, storage
from raenv_baselines.fitting.measurements import Measurements, compute_scores, estimate_violations
from raenv_baselines.general.linear import BestLinear
from raenv_baselines.general.piecewise_constant import BestConstant, BestSwitch

SMALL_SETTINGS = {"preambles": 8, "arrivals": 3.5, "detector": "ideal", "max_multiplicity": 2}


def make_measurements(rewards, violations):
    columns = np.sinh(np.array(violations, float))[:, None]
    return Measurements(np.array(rewards, float), columns, np.zeros_like(columns))


def test_multiplier_is_slope_of_hull_at_limit():
    measurements = make_measurements([0, 3, 1, 5, 4, 6], [-3, -1, -0.5, 1, 2, 5])
    assert measurements.estimate_multiplier() == pytest.approx(1)


@pytest.mark.parametrize(
    ("rewards", "violations", "best_index"),
    [
        ([1, 2, 3], [0.1, -0.1, -0.2], 2),  # the constraint does not bind
        ([1, 2, 3], [0.1, 0.3, 0.2], 0),  # nothing is feasible
        ([1, 2, 2.1], [-0.5, 0.001, 0.2], 1),  # a violation as small as noise
        ([1, 2, 2.1], [-0.5, -0.001, 0.2], 1),
    ],
)
def test_scores_rank_best_candidate_near_limit_first(rewards, violations, best_index):
    assert compute_scores([make_measurements(rewards, violations)]).argmax() == best_index


def test_violations_are_pooled_by_class_and_undefined_ratio_is_infeasible():
    classes = {"alarm": {"arrivals": 1}, "meter": {"arrivals": 1}}
    task = make_task(LEO, {"ue_classes": classes, "constraints": "failure_rate_meter<=0.1"})
    dtype = make_record_types(task).counters
    counters = np.zeros((2, 2, 1 + len(task.class_names)), dtype)
    counters["gave_up"][0, :, 2], counters["admitted"][0, :, 2] = (5, 15), (5, 75)
    violations, errors = estimate_violations(task, counters)
    assert violations[0, 0] == pytest.approx(1)
    assert errors[0, 0] == pytest.approx(0.6)
    assert violations[1, 0] > 1e6


def test_each_limit_has_its_own_cached_fit(monkeypatch, tmp_path):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))
    results = []
    for index, limits in enumerate([(), "delay_ms<=50", "delay_ms<=60", "delay_ms <= 50.0", None]):
        policy = BestConstant.create_unfitted(make_task(LEO, {"constraints": limits}))
        assert (storage.find_bundled_parameters(policy) is None) == bool(limits)
        results += [*storage.load_cached_parameters(policy, 1, lambda n=index: np.array([n]))]
    assert results == [0, 1, 2, 1, 0]


@pytest.fixture
def short_fit_budget(monkeypatch):
    for policy_class in (policies.TunedRule, BestSwitch, BestLinear):
        monkeypatch.setattr(policy_class, "budget_seconds", 0.5)


@pytest.mark.compiled
def test_fits_stay_within_binding_limit(short_fit_budget):
    agents = {
        "unconstrained": raenv.Agent("best-constant", constraints=()),
        "slack": raenv.Agent("best-constant", constraints="pusch_utilization>=0.1"),
        "unattainable": raenv.Agent("best-constant", constraints="delay_ms<=1"),
        **{name: name for name in ("best-constant", "best-switch", "best-linear")},
    }
    table = raenv.compare(LEO, agents, constraints="pusch_utilization>=0.805", **SMALL_SETTINGS)
    rows, limited = table.set_index("agent"), table[3:]
    assert rows["pusch_utilization"]["unconstrained"] < 0.8
    assert rows["fitted"]["slack"] == rows["fitted"]["unconstrained"]
    assert limited["feasible"].all()
    assert limited["pusch_utilization"].max() < 0.82
    assert (limited["reward"] > rows["reward"]["best-constant"] - limited["reward_ci"]).all()
    assert table["feasible"].eq(False).tolist() == table["caveats"].ne("").tolist()
    assert "no feasible candidate" in rows["caveats"]["unattainable"]
