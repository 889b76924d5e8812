"""Where a row says `steady=True`, no metric moves beyond its interval at ten times the `slots`.

Multiplicity: the cases hold about 1,000 comparisons, so some 95% intervals miss by chance. A
comparison is therefore a suspect if its gap exceeds the two rows' half-widths added in quadrature,
which has a probability of at most 5%. It fails only if the gap is there again, with the same sign,
in each of three replications on new seeds, at 2.5% each. So a correct build fails with a
probability below 1,000 * 0.05 * 0.025**3 < 0.001, and the threshold is never widened. The two
rows share their seeds, which correlates them positively and makes each test conservative.
"""

import functools

import numpy as np
import pandas as pd
import pytest
from helpers import CHANNEL, CONSTELLATION, IDS, IOT_IDS, LEO, LEO_UE, get_agent_scores

import raenv
from raenv.core.lookup import load_system, make_task
from raenv.core.records import NEVER
from raenv.engine import device_episodes, totals
from raenv.evaluation.scoring import MeasurementWindow

pytestmark = [pytest.mark.slow, pytest.mark.compiled]

SEED_COUNT, ROUND_COUNT, MIN_SLOTS, DEVICE_COUNT = 6, 4, 500, 2_000
# Devices cannot be background UEs, or move between beams.
DEVICE_OVERRIDES = {CONSTELLATION: {"background": 0}, "leo-beams": {"beam_loads": "equal"}}
DEVICE_OVERRIDES["leo-starlink"] = DEVICE_OVERRIDES[CONSTELLATION]


@pytest.fixture(autouse=True)
def cache_probe_runs():
    """Probe once per test, since an automatic warm-up depends on neither `seeds` nor `slots`."""
    make_probe_job, jobs = MeasurementWindow.make_probe_job, {}

    def make_cached_probe_job(window, policy):
        job = make_probe_job(window, policy)
        if not window.is_automatic:
            return job
        return jobs.setdefault(job.args[0].task.is_slow, functools.cache(job))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MeasurementWindow, "make_probe_job", make_cached_probe_job)
        yield


def list_cases():
    tasks = {env_id: (env_id, {}) for env_id in IDS}
    tasks |= {name: (env_id, {"scenario": name}) for name, (env_id, _) in raenv.SCENARIOS.items()}
    for name, (env_id, settings) in tasks.items():
        # `random` collapses a LEO cell, whose slots then cost several times as much.
        agent = "p-star" if env_id in (LEO, LEO_UE) else "random"
        if env_id in IOT_IDS:  # they have devices, of which `random` starves some
            yield pytest.param(env_id, "uniform-spread", settings | {"devices": 100}, id=name)
            continue
        yield pytest.param(env_id, agent, settings, id=name)
        if "devices" in load_system(env_id).settings_class.model_fields:
            with_devices = settings | {"devices": DEVICE_COUNT} | DEVICE_OVERRIDES.get(name, {})
            yield pytest.param(env_id, agent, with_devices, id=f"{name}-devices")
        if env_id == CHANNEL:  # `random` starves its nodes there
            yield pytest.param(env_id, "oracle-round-robin", settings, id=f"{name}-round-robin")


def compute_gap_signs(short, long):
    """Return each metric's sign of `long - short`, or 0 where that is within the intervals."""
    metrics = [name.removesuffix("_ci") for name in short.index if name.endswith("_ci")]
    intervals = [f"{name}_ci" for name in metrics]
    gaps = (long[metrics] - short[metrics]).astype(float).fillna(0)
    half_widths = np.nan_to_num([short[intervals].astype(float), long[intervals].astype(float)])
    return np.sign(gaps) * (gaps.abs() > np.hypot(*half_widths) + 1e-9)


def find_window_dependent_metrics(env_id, agent, settings):
    """Return the metrics that move in every round, or None if the first row is not steady."""
    task = make_task(env_id, settings)
    slots = -(-MIN_SLOTS // task.period_slots) * task.period_slots
    if getattr(task.settings, "orbits", None):  # passes are irregular, so one period is no sample
        slots = max(slots, 8 * task.period_slots)
    # Traffic that ends is measured whole, so that its two rows are equal for any seeds.
    seed_count = SEED_COUNT if task.traffic.slots == NEVER else 1
    if slots > 4 * MIN_SLOTS:  # a long period has many samples in each seed
        seed_count = min(seed_count, 3)
    if env_id == CHANNEL and task.settings.nodes_vary:  # skewed results, and cheap slots
        seed_count *= 4
    if env_id in IOT_IDS:  # five hours; the probe runs would take most of the test's time
        settings = settings | {"warmup": 18_000}
    signs = []
    for round_index in range(ROUND_COUNT):
        seeds = range(round_index * seed_count, (round_index + 1) * seed_count)
        short = get_agent_scores(env_id, agent, seeds=seeds, slots=slots, **settings)
        if round_index == 0 and not short["steady"]:
            return None
        long = get_agent_scores(env_id, agent, seeds=seeds, slots=10 * slots, **settings)
        signs.append(compute_gap_signs(short, long))
        is_confirmed = pd.DataFrame(signs).sum().abs() == len(signs)
        if not is_confirmed.any():
            break
    return list(is_confirmed.index[is_confirmed])


@pytest.mark.parametrize(("env_id", "agent", "settings"), list(list_cases()))
def test_steady_metrics_do_not_depend_on_the_window(env_id, agent, settings):
    # A build that marked every row as not steady would otherwise pass.
    task = make_task(env_id, settings)
    is_starved = env_id == CHANNEL and agent == "random" and task.settings.nodes_vary
    metrics = find_window_dependent_metrics(env_id, agent, settings)
    scenario = settings.get("scenario", "")
    # A wave can look like a trend in the backlog, and an overloaded cell starves its edge devices.
    if scenario == "leo-classes" or (scenario.startswith("mimo-") and "devices" in settings):
        assert not metrics
    else:
        assert metrics == (None if is_starved else [])


@pytest.fixture
def force_steady(monkeypatch):
    """Mark every row as steady, to test that the procedure has the power to fail."""
    compare = raenv.compare
    monkeypatch.setattr(raenv, "compare", lambda *a, **k: compare(*a, **k).assign(steady=True))


def test_growing_ages_are_detected(force_steady):
    assert "age_ratio" in find_window_dependent_metrics(CHANNEL, "random", {})


def test_sampling_variance_in_the_fairness_is_detected(force_steady, monkeypatch):
    def update_without_midpoint(batch, index, midpoint):
        device_episodes.update_fairness(batch, index, None)

    monkeypatch.setattr(totals, "update_fairness", update_without_midpoint)
    settings = {"devices": 500, "arrivals": 5}
    assert find_window_dependent_metrics(LEO, "p-star", settings) == ["fairness"]
