import functools
import os
import time

import pandas as pd
import pytest
from distributed import LocalCluster
from helpers import LEO, MIMO, QUICK

import raenv

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster():
    """A real scheduler and two worker processes on this machine."""
    options = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": 60}
    with LocalCluster(n_workers=2, host="127.0.0.1", **options) as local_cluster:
        yield local_cluster


def test_worker_crash_neither_drops_nor_duplicates_results(cluster, tmp_path):
    def compute_reward(outcomes, marker, parent):
        if os.getpid() != parent and outcomes.gave_up.any():
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return outcomes.admitted
            time.sleep(0.2)
            os._exit(1)
        return outcomes.admitted

    hook = functools.partial(compute_reward, marker=tmp_path / "ended", parent=os.getpid())
    options = QUICK | {"sweep": {"inactive_ues": [0, 100, 20_000, 200, 30_000]}, "per_seed": True}
    run_comparison = functools.partial(
        raenv.compare, MIMO, ["sucre", "random"], reward_fn=hook, **options
    )
    pd.testing.assert_frame_equal(
        run_comparison(scheduler=cluster.scheduler_address), run_comparison()
    )
    assert (tmp_path / "ended").exists()


@pytest.mark.usefixtures("short_evaluation")
def test_cluster_training_matches_local_training(cluster, cli, tmp_path):
    command = ["train", LEO, "--steps", 4096, "--seeds", 2]
    cli(*command, "--out", "here", "--jobs", 1)
    cli(*command, "--out", "there", "--scheduler", cluster.scheduler_address)
    local_weights, cluster_weights = (
        [path.read_bytes() for path in sorted((tmp_path / name).glob("seed-*/policy.safetensors"))]
        for name in ("here", "there")
    )
    assert local_weights == cluster_weights
    assert len(set(local_weights)) == 2
