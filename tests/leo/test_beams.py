"""Multi-beam coverage and beam hopping."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, LEO_UE, get_agent_scores

import raenv
from raenv.core.lookup import make_task
from raenv.evaluation.rollout import iter_steps, make_policy_simulator, run_rollout
from raenv_agents import training

pytestmark = pytest.mark.compiled

HOPPING = {"scenario": "leo-beams"}
# With a footprint and P* from its table, these settings share the scenario's compiled code.
ALL_LIT = {"footprint_km": 0.001, "controls": "backoff"}


def iterate_decisions(agent, count, **settings):
    """Yield the batch and beams of one environment at each of `count` decisions."""
    policy = raenv.make_agent(agent, gym.make(LEO, **HOPPING | settings))
    simulator = make_policy_simulator(policy, [0], range(10**6))
    simulator.restart([0])
    for _ in zip(range(count), iter_steps(policy, simulator, [0]), strict=False):
        yield simulator.batch, simulator.batch.arrays.beams[0]


@pytest.mark.parametrize("count", [2, 7, 19, 127])
def test_beam_grid_is_hexagonal_with_distinct_neighbour_roots(count):
    beams = make_task(LEO, {"beams": count, "footprint_km": 10}).coverage.beams
    positions_km = beams["x_km"] + 1j * beams["y_km"]
    distances_km = abs(positions_km[:, None] - positions_km)
    for beam, beam_distances_km in zip(beams, distances_km, strict=True):
        neighbours = beam["neighbours"][beam["neighbours"] >= 0]
        assert (
            sorted(neighbours)
            == np.flatnonzero((beam_distances_km > 0) & (beam_distances_km < 17.33)).tolist()
        )
        assert beam["first_root"] not in beams["first_root"][neighbours]
    assert np.sort(distances_km)[:, 1] == pytest.approx(10 * 3**0.5)
    assert abs(positions_km).max() < 10 * 3**0.5 * ({2: 1, 7: 1, 19: 2, 127: 6}[count] + 1e-9)


def test_isolated_lit_beams_match_single_beam_systems():
    loads = (10, 25, 45)
    settings = {"beams": 3, "beam_loads": loads, "beam_isolation_db": 100, **ALL_LIT}
    multi_beam_ues = raenv.records(
        LEO, "p-star", arrivals=sum(loads), seeds=2, warmup=300, **settings
    )
    for load, (_, ues) in zip(loads, multi_beam_ues.groupby("beam"), strict=True):
        single_beam = get_agent_scores(LEO, "p-star", arrivals=load, warmup=300)
        assert len(ues) / 4000 == pytest.approx(load, rel=0.02)
        assert ues["delay_ms"].mean() == pytest.approx(single_beam["delay_ms"], rel=0.015)
        assert ues["attempts"].mean() == pytest.approx(single_beam["attempts"], rel=0.015)


def test_equal_scores_give_round_robin_without_extra_attempts():
    lit = [
        np.flatnonzero(beams["receiver"] >= 0) for _, beams in iterate_decisions("round-robin", 19)
    ]
    assert np.bincount(np.concatenate(lit)).tolist() == [4] * 19
    settings = HOPPING | {"beams": 8, "lit_beams": 2, "beam_loads": "equal", "footprint_km": 0.001}
    ues = raenv.records(LEO, "round-robin", arrivals=0.5, seeds=2, warmup=0, **settings)
    assert ues["attempts"].mean() < 1.02
    wait_slots = (ues["delay_ms"][ues["attempts"] == 1] - 25.34) / 5
    assert wait_slots.round().value_counts(normalize=True).to_dict() == pytest.approx(
        dict.fromkeys(range(4), 0.25), abs=0.03
    )


def test_highest_scores_are_lit_and_dark_beams_are_unobserved():
    def observe_loads(loads):
        env = gym.make(LEO, **HOPPING, beam_loads=loads, traffic="fixed", arrivals=sum(loads))
        env.reset(seed=0)
        action = env.unwrapped.encode_action(beams=[1] * 4 + [0.9] * 15)
        rows = [env.step(action)[0] for _ in range(30)]
        return dict(zip(env.unwrapped.observation_names, rows[-1], strict=True))

    low_load, high_load = (observe_loads([0] * 18 + [load]) for load in (1, 50))
    assert low_load == high_load
    assert [low_load[f"dark_{beam}"] for beam in (0, 3, 4)] == pytest.approx(
        [0, 0, 31 / (31 + 19 / 4)]
    )


def test_neighbour_interference_is_attenuated_by_isolation():
    interferer_count = 0
    for batch, beams in iterate_decisions("round-robin", 40):
        attempts = batch.attempts[0, : batch.states["attempt_count"][0]]
        senders = beams[batch.ues["beam"][0, attempts["ue"]]]
        assert (senders["receiver"] == attempts["resource"] // 104).all()
        for beam in beams[beams["receiver"] >= 0]:
            distances = np.hypot(senders["x"] - beam["x"], senders["y"] - beam["y"])
            interferer_count += (neighbour_ue_count := np.isclose(distances, 1).sum())
            assert batch.pools["interference"][0, beam["receiver"]] == pytest.approx(
                neighbour_ue_count / 100
            )
    assert interferer_count > 1000


def test_interference_matches_equal_noise_power():
    def measure_failure_rate(snr_db, **settings):
        single_attempt = {"traffic": "fixed", "max_attempts": 1, "probability": (1, 0, 0, 0, 0, 0)}
        env = gym.make(LEO, snr_db=snr_db, **single_attempt | ALL_LIT | settings)
        simulator = run_rollout(raenv.make_agent("random", env), range(4), range(2000))
        return simulator.task.metrics(simulator.counts.get_totals())["failure_rate"]

    # 40 UEs in the adjacent beam, attenuated by 10 dB, add 4 to a noise power of 10.
    two_beams = {"beams": 2, "preambles": 40, "arrivals": 80}
    expected = measure_failure_rate(-10 * np.log10(14), beam_isolation_db=100, **two_beams)
    assert measure_failure_rate(-10, beam_isolation_db=10, **two_beams) == pytest.approx(
        expected, abs=0.002
    )


def test_hot_spot_rotates_around_grid_centre():
    angles = []
    for _, beams in iterate_decisions("round-robin", 2000):
        shares = np.diff(beams["cumulative_share"], prepend=0)
        assert shares.min() == pytest.approx(0.5 / 19, rel=1e-3)
        assert 0.15 < shares.max() < 0.35
        angles.append(np.angle(shares @ (beams["x"] + 1j * beams["y"])))
    assert np.ptp(np.unwrap(angles)) == pytest.approx(2 * np.pi, rel=0.01)


def test_backlog_baselines_outperform_round_robin():
    agents = ["round-robin", "max-weight", "oracle-backlog"]
    table = raenv.compare(LEO, agents, baseline="max-weight", seeds=3, warmup=300, **HOPPING)
    round_robin, estimated, oracle = table.to_dict("records")
    assert round_robin["failure_rate"] > 0.05
    assert estimated["failure_rate"] < 0.001
    assert oracle["reward_diff"] > oracle["reward_diff_ci"]


def test_policy_starts_as_round_robin_and_is_permutation_equivariant(tmp_path):
    hyperparameters = {"steps": 64, "n_envs": 2, "learning_rate": 1e-4}
    run = training.train(LEO, tmp_path, hyperparameters=hyperparameters, **HOPPING)
    env = gym.make(LEO, **HOPPING)
    agent, observation = raenv.make_agent(training.resume(run, 64), env), env.reset(seed=0)[0]
    for _ in range(38):
        observation = env.step(agent.predict(observation)[0])[0]
        assert env.unwrapped.task.known(observation[None]).dark_slots.max() < 19 / 4
    agent, order = raenv.make_agent("pretrained", env), np.random.default_rng(0).permutation(19)
    shuffled = np.r_[observation[:-57], observation[-57:].reshape(3, 19)[:, order].ravel()]
    assert agent.predict(shuffled)[0] == pytest.approx(
        agent.predict(observation)[0][order], abs=1e-5
    )


def test_rendered_frames_show_lit_beams():
    frames = []
    for mode in ("rgb_array", "ansi"):
        env = gym.make(LEO, render_mode=mode, **HOPPING)
        env.reset(seed=0)
        for _ in range(20):
            env.step(np.zeros(19))
        frames.append(env.render())
    is_lit = (frames[0][:, :350] == (0xE6, 0x9F, 0x00)).all(axis=-1)
    assert is_lit.sum() > 500
    cells = frames[1].splitlines()[1].split(":")[1].split()
    assert (len(cells), sum(cell.endswith("*") for cell in cells)) == (19, 4)


ALL_OPTIONS = {
    **{"beams": 3, "lit_beams": 2, "footprint_km": 30, "position_error_m": 400, "preambles": 12},
    **{"two_step_preambles": 4, "two_step": 0.5, "step3_receiver": "sic", "detector": "ideal"},
    **{"satellite_pass": True, "pass_ms": 2000, "power_ramping": True, "devices": 40},
    "ue_classes": {"urgent": {"arrivals": 1, "preambles": 3}, "other": {"arrivals": 2}},
}


def test_beams_combine_with_classes_devices_sic_and_pass():
    assert "compiled code gives what Python gives" in raenv.check(LEO_UE, **ALL_OPTIONS)
    ues = raenv.records(LEO_UE, "p-star", seeds=1, **ALL_OPTIONS)
    by_device = ues.groupby("device")
    assert (by_device[["beam", "x_km", "y_km", "distance_m"]].nunique() == 1).all(axis=None)
    assert set(ues["beam"]) == {0, 1, 2}
    assert ues["distance_m"].between(1, 30_000).all()
    # The satellite is overhead in mid-pass, and MsgB admits a UE one round trip plus 7 ms later.
    assert ues["delay_ms"][ues["admitted"]].min() == pytest.approx(4 + 7, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beams": 7, "lit_beams": 8}, "lit_beams=8 is more than beams=7"),
        ({"lit_beams": 2}, "lit_beams=2 has no effect with beams=1"),
        ({"beams": 128}, "beams=128 is out of range"),
        ({"beams": 3, "beam_loads": (1, 2)}, "a weight for each of beams=3"),
        ({"beams": 7, "controls": "beams"}, "unless lit_beams is below beams=7"),
        (HOPPING | {"devices": 100}, "cannot drift over devices"),
    ],
)
def test_invalid_beam_settings_raise_usage_error(settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(LEO, **settings)
