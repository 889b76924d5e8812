"""A run directory keeps its own copy of a file's element sets."""

import json

from helpers import LEO
from sgp4 import exporter

from raenv.cli.options import read_config
from raenv.core.lookup import make_task
from raenv.orbits.loading import load_orbits
from raenv.policies.run_directories import SavedRun
from raenv_agents.resuming import restore_task
from raenv_agents.training import train


def write_elements(path):
    lines = []
    for number, element_set in enumerate(load_orbits("sparse").element_sets, 1):
        propagator = element_set.create_propagator()
        propagator.satnum_str, propagator.classification, propagator.intldesg = (
            f"{number:05}",
            "U",
            "",
        )
        lines += exporter.export_tle(propagator)
    path.write_text("\n".join(lines))


def test_run_is_restored_after_its_file_is_deleted(tmp_path):
    write_elements(path := tmp_path / "fleet.tle")
    settings = {"orbits": path, "start_time": "2026-01-02", "orbit_speedup": 4_000}
    settings |= {"detector": "ideal", "preambles": 4, "arrivals": 0.02}
    expected = make_task(LEO, settings)
    hyperparameters = {"steps": 4, "n_envs": 1, "n_steps": 4, "batch_size": 4}
    train(LEO, out=tmp_path / "run", hyperparameters=hyperparameters, **settings)
    path.unlink()
    run = SavedRun(tmp_path / "run")
    assert run.metadata["given"]["orbits"] == str(path)
    restored = restore_task(run, {})
    assert restored.settings.orbits == expected.settings.orbits
    assert restored.find_window(0, 0) == expected.find_window(0, 0)


def test_config_resolves_a_file_of_orbits_but_not_a_preset(tmp_path):
    (config := tmp_path / "run.toml").write_text(
        f"[sweep]\norbits = {json.dumps(['a.tle', 'sparse'])}"
    )
    assert read_config(config)["sweep"]["orbits"] == [str(tmp_path / "a.tle"), "sparse"]
