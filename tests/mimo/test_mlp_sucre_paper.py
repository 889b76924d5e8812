"""The bundled MLP-SUCRe networks against Tables 4 and 5 of their paper."""

import numpy as np
import pytest
from helpers import MIMO

import raenv
from raenv.mimo.systems import CrowdedMimo
from raenv_agents.mlp_sucre import MlpSucre
from raenv_agents.mlp_training import compute_classification_metrics


@pytest.mark.slow
def test_bundled_network_matches_table_5_on_independent_samples():
    observations, labels = raenv.dataset(MIMO, 2_000_000, interference=True)
    predictions = MlpSucre(CrowdedMimo({"interference": True})).predict(observations)[0] == 1
    metrics = compute_classification_metrics(predictions, labels)
    assert metrics["recall"] == pytest.approx(0.742, abs=0.01)
    assert metrics["precision"] == pytest.approx(0.841, abs=0.01)
    assert metrics["accuracy"] == pytest.approx(0.972, abs=0.002)
    # Table 5's three values imply this proportion of positive samples, up to their rounding.
    positive_rate = (1 - 0.972) / (1 - 0.742 + 0.742 * (1 / 0.841 - 1))
    assert np.mean(labels) == pytest.approx(positive_rate, abs=0.005)
