"""Rebuilding every bundled weight file, table and fit in place."""

import functools
from collections.abc import Callable

from raenv.utils.caching import save_arrays
from raenv_agents import mlp_training, pretrained
from raenv_agents.mlp_sucre import get_weights_path
from raenv_baselines.benchmark.algorithms import rebuild_entry
from raenv_baselines.benchmark.entries import update_bundled_entries
from raenv_baselines.benchmark.leaderboard import LEADERBOARD_TASKS
from raenv_baselines.benchmark.reference_scores import rebuild_references
from raenv_baselines.fitting.fine_tuning import fine_tune
from raenv_baselines.general.selection import rebuild_fit_checksums, refit_baselines
from raenv_baselines.leo.detector_rebuilding import (
    BUNDLED_DETECTORS,
    rebuild_detector,
    rebuild_detector_index,
)


def _rebuild_mlp_sucre() -> None:
    for interference in (False, True):
        split = mlp_training.collect_dataset(interference)
        network, errors = mlp_training.train_network(split)
        save_arrays(get_weights_path(interference), network)
        scores = mlp_training.validate_network(split, network)
        summary = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        print(f"interference={interference}: {len(errors)} epochs, MSE {errors[-1]:.5f}, {summary}")


def _refit_baselines(name: str) -> None:
    for leaderboard_task in LEADERBOARD_TASKS:
        if leaderboard_task.settings.get("scenario", leaderboard_task.env_id) == name:
            refit_baselines(*leaderboard_task)


def _rebuild_suite_references() -> None:
    """Measure the reference scores, and copy them to the bundled entries."""
    rebuild_references()
    update_bundled_entries()


ARTIFACTS: dict[str, Callable[[], None]] = {
    **{name: functools.partial(rebuild_detector, name) for name in BUNDLED_DETECTORS},
    "detector-index": rebuild_detector_index,
    "mlp-sucre": _rebuild_mlp_sucre,
    "fit-checksums": rebuild_fit_checksums,
    **{f"{name}-rivals": functools.partial(_refit_baselines, name) for name in pretrained.RECIPES},
    **{
        name: functools.partial(pretrained.retrain_policy, name, fine_tune)
        for name in pretrained.RECIPES
    },
    "suite-ladders": _rebuild_suite_references,
    **{f"suite-{name}": functools.partial(rebuild_entry, name) for name in ("ppo", "a2c")},
}
