"""Results do not depend on torch's default dtype or default device."""

import contextlib

import numpy as np
import pytest
import torch
from helpers import LEO, MIMO

from raenv.core.lookup import make_task
from raenv.leo.detectors.learned import CnnDetector, ModuleDetector, SetNetDetector
from raenv.leo.detectors.recipes import Recipe
from raenv.leo.settings import LeoSettings
from raenv.policies.agents import bind_agent
from raenv.policies.policy import Context


@pytest.fixture(params=[(torch.float64, "cpu"), (torch.float32, "meta")], ids=["float64", "meta"])
def user_defaults(request):
    """Return a context that sets the defaults, and checks on exit that raenv has kept them."""
    dtype, device = request.param

    @contextlib.contextmanager
    def set_defaults():
        torch.set_default_dtype(dtype)
        torch.set_default_device(device)
        try:
            yield
            assert (torch.get_default_dtype(), torch.get_default_device().type) == (dtype, device)
        finally:
            torch.set_default_dtype(torch.float32)
            torch.set_default_device(None)

    return set_defaults


def assert_same_result(compute, user_defaults):
    expected = compute()
    with user_defaults():
        actual = compute()
    np.testing.assert_equal(actual, expected)


def compute_actions(agent, env_id):
    task = make_task(env_id, {})
    observations = np.random.default_rng(0).random((4, len(task.bounds)), np.float32)
    policy = bind_agent(agent, "agent", task, False)[0]
    with policy.running(0):
        return policy.decide(observations, Context())


def sample_zones(settings):
    return np.random.default_rng(0).random((4, settings.antennas, settings.cyclic_shift), "f")


@pytest.mark.parametrize("env_id", [LEO, MIMO])
def test_pretrained_policy_ignores_torch_defaults(env_id, user_defaults):
    assert_same_result(lambda: compute_actions("pretrained", env_id), user_defaults)


def test_module_agent_ignores_torch_defaults(user_defaults):
    module = torch.nn.Linear(len(make_task(MIMO, {}).bounds), 2)
    assert_same_result(lambda: compute_actions(module, MIMO), user_defaults)


@pytest.mark.parametrize("detector_class", [CnnDetector, SetNetDetector])
def test_bundled_detector_ignores_torch_defaults(detector_class, user_defaults):
    settings = LeoSettings()
    zones = sample_zones(settings)
    assert_same_result(lambda: detector_class(settings).compute_scores(zones), user_defaults)


def test_detector_training_ignores_torch_defaults(user_defaults):
    assert_same_result(CnnDetector(LeoSettings(), Recipe(32, 1, 16, 1e-2)).train, user_defaults)


def test_float64_module_detector_matches_float32():
    network = CnnDetector(LeoSettings()).network
    zones = sample_zones(LeoSettings())
    expected = ModuleDetector(LeoSettings(detector=network)).compute_scores(zones)
    actual = ModuleDetector(LeoSettings(detector=network.double())).compute_scores(zones)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
