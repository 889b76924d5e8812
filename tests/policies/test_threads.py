"""Code that uses torch's RNG is reproducible under concurrent threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import LEO, get_agent_scores
from stable_baselines3 import PPO, SAC
from torch import nn

from raenv.leo.detectors.networks import build_paper_cnn
from raenv.leo.detectors.recipes import Recipe, draw_labelled_zones
from raenv.leo.detectors.training import train_network
from raenv.leo.settings import LeoSettings
from raenv.utils.torch_tools import use_one_thread, use_seed


def build_network():
    return nn.Sequential(nn.Dropout(0.2), build_paper_cnn(8, 8, 7))


def train_detector_weights():
    recipe = Recipe(samples=256, epochs=2, batch=32, learning_rate=1e-3)
    samples = draw_labelled_zones(LeoSettings(), recipe.samples, [-10], np.random.default_rng(0))
    network = train_network(build_network, *samples, recipe, "a test")
    return nn.utils.parameters_to_vector(network.parameters()).tolist()


def make_sampling_job(model):
    return lambda: get_agent_scores(LEO, model, deterministic=False, seeds=2, slots=30, warmup=0)[
        "reward"
    ]


@pytest.mark.parametrize(
    "make_job",
    [
        lambda: train_detector_weights,
        lambda: make_sampling_job(PPO("MlpPolicy", gym.make(LEO), seed=0)),
        lambda: make_sampling_job(PPO("MlpPolicy", gym.make(LEO), seed=0).policy),
        lambda: make_sampling_job(SAC("MlpPolicy", gym.make(LEO), seed=0, buffer_size=9)),
    ],
)
def test_concurrent_jobs_do_not_share_rng(make_job):
    job = make_job()
    state = torch.get_rng_state()
    expected = job()
    with ThreadPoolExecutor(3) as pool:
        assert [future.result() for future in [pool.submit(job) for _ in range(3)]] == [
            expected
        ] * 3
    assert torch.equal(state, torch.get_rng_state())


def test_seeded_context_matches_torch_manual_seed():
    """Reproducing the bundled detectors' weights requires this."""

    def draw_samples():
        network = build_network()
        return network(torch.ones(3, 8, 8)).tolist(), torch.randperm(9).tolist()

    with use_one_thread():
        torch.manual_seed(5)
        expected = draw_samples()
    with use_seed(5):
        assert draw_samples() == expected


def test_seeded_context_is_reproducible_and_preserves_global_rng():
    def draw_samples():
        with use_seed(5):
            return nn.RReLU()(-torch.ones(3)).tolist(), torch.empty(3).cauchy_().tolist()

    state = torch.get_rng_state()
    assert draw_samples() == draw_samples()
    assert torch.equal(state, torch.get_rng_state())


def test_overlapping_threads_restore_the_thread_count():
    def get_thread_count():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    def hold_thread_limit():
        with use_one_thread():
            entered.set()
            exited.wait()

    initial_count, entered, exited = get_thread_count(), threading.Event(), threading.Event()
    with use_one_thread():
        (thread := threading.Thread(target=hold_thread_limit)).start()
        entered.wait()
    exited.set()
    thread.join()
    assert get_thread_count() == initial_count
