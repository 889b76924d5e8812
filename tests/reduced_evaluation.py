"""Fixtures that skip evaluation work on which a test asserts nothing.

They do not request `monkeypatch`, which would disable the fingerprint cache of `tiers`.
"""

import functools

import pytest

from raenv.evaluation import comparison, scoring
from raenv.evaluation.warmup import Transient
from raenv.leo.detectors import tables

# The longest automatic warm-up of any agent on `leo-classes`. Its probe runs take 5 to 15 s each.
LEO_CLASSES_WARMUP = 4512


@pytest.fixture
def set_warmup():
    """Return a function that replaces the probe runs by an automatic warm-up of `slot_count`."""

    def replace_probes(slot_count):
        job = functools.partial(Transient, target_slots=slot_count)
        patch.setattr(scoring.MeasurementWindow, "make_probe_job", lambda window, policy: job)

    with pytest.MonkeyPatch.context() as patch:
        yield replace_probes


@pytest.fixture
def short_evaluation(set_warmup):
    """Default to 2 seeds and 200 slots, without probe runs. For tests that check no score."""
    resolve_seeds = comparison.resolve_seeds
    set_warmup(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "DEFAULT_SLOTS", 200)
        patch.setattr(
            comparison,
            "resolve_seeds",
            lambda seeds, rows: resolve_seeds(2 if seeds is None else seeds, rows),
        )
        yield


@pytest.fixture
def coarse_tables():
    """Measure detection tables with 2% of the samples, and cache them in a separate namespace."""
    get_sample_counts, load_or_compute = tables.get_sample_counts, tables.load_or_compute_arrays
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            tables,
            "get_sample_counts",
            lambda max_class: [count // 50 for count in get_sample_counts(max_class)],
        )
        patch.setattr(
            tables,
            "load_or_compute_arrays",
            lambda namespace, key, compute: load_or_compute(f"coarse-{namespace}", key, compute),
        )
        yield
