"""`reproduce leo` evaluates P* with the confusion matrix of training, as in the paper's (16)."""

import numpy as np
import pytest
from helpers import LEO

import raenv
from raenv.core.lookup import make_task
from raenv.leo.p_star import compute_p_star_table
from raenv_baselines.papers.leo_access import PaperPStar, evaluate_agent


@pytest.mark.parametrize("settings", [{}, {"snr_db": -17}, {"residual_doppler_hz": 250}])
def test_probabilities_use_training_confusion_matrix(settings):
    matrices = [raenv.confusion("cnn", snr_db=snr_db) for snr_db in (-13, -12, -11, -10)]
    expected = compute_p_star_table(np.mean(matrices, axis=0), 104, exact=False)
    np.testing.assert_array_equal(
        PaperPStar.compute_probabilities(make_task(LEO, settings)), expected
    )


@pytest.mark.slow
def test_figure_11_has_failure_rate_of_mismatched_confusion_matrix():
    (row,) = evaluate_agent("p-star", 52, 3, None, snr_db=-17)
    assert row["agent"] == "p-star"
    # The matrix of the current SNR gives 0.012.
    assert row["failure_rate"] == pytest.approx(0.022, abs=0.003)
