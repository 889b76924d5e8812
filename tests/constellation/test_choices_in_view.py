"""The constellation under `orbits`: its choices, their masks, its gaps and its rules."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from helpers import CONSTELLATION, LEO, MIMO, get_agent_scores
from hypothesis import given
from hypothesis import strategies as st

import raenv
from raenv.core.lookup import make_task
from raenv.leo.geometry import LIGHT_KM_PER_MS
from raenv.orbits.geometry import compute_look_angles
from raenv.orbits.passes import compute_passes
from raenv.orbits.schedule import (
    ASSIGNMENT_DTYPE,
    GAP,
    compute_schedule,
    extend_assignments,
    find_schedule,
)
from raenv.orbits.search import Passes
from raenv.policies.policy import Context
from raenv.reports.frames.sky import project_directions
from raenv_baselines.benchmark.bounds import compute_reward_bound

START_TIME, START_S, SLOT_S = "2026-01-01T06:00Z", 6 * 3600, 40
# Up to two satellites are in view. A pass lasts about 15 slots, and slots 6 and 7 are a gap.
CELL = {
    **{"orbits": raenv.Walker(6, 5, 800, 70, 1), "latitude_deg": 60, "start_time": START_TIME},
    **{"orbit_speedup": 8_000, "detector": "ideal", "preambles": 4, "arrivals": 1},
    **{"background": 0, "satellites": 2},
}
NO_ASSIGNMENTS = np.zeros(0, ASSIGNMENT_DTYPE)


@st.composite
def generate_passes(draw):
    pairs = draw(st.lists(st.tuples(st.integers(-5, 40), st.integers(1, 15)), max_size=12))
    rises_s, durations_s = np.array(sorted(pairs), float).reshape(-1, 2).T
    return Passes(np.arange(len(pairs)), rises_s, rises_s + durations_s, rises_s)


@given(generate_passes(), st.integers(1, 4), st.integers(1, 39))
def test_each_satellite_keeps_one_index_and_no_index_is_free_needlessly(passes, count, split_s):
    rows = extend_assignments(NO_ASSIGNMENTS, passes, count, 0, 40)
    assert len(set(rows["satellite"])) == len(rows)
    np.testing.assert_array_equal(rows["set_s"], passes.set_s[rows["satellite"]])
    for time_s in range(40):
        active = rows[(rows["start_s"] <= time_s) & (time_s < rows["set_s"])]
        in_view = passes.select_overlapping(time_s, time_s).satellite
        assert set(active["satellite"]) <= set(in_view)
        assert len(set(active["choice"])) == len(active) == min(count, len(in_view))
    first_rows = extend_assignments(NO_ASSIGNMENTS, passes, count, 0, split_s)
    np.testing.assert_array_equal(extend_assignments(first_rows, passes, count, split_s, 40), rows)


@given(generate_passes())
def test_single_choice_is_the_serving_satellite(passes):
    schedule = compute_schedule(passes, 0, 40)
    rows = extend_assignments(NO_ASSIGNMENTS, passes, 1, 0, 40)
    np.testing.assert_array_equal(rows["satellite"], schedule.satellite[schedule.satellite != GAP])


@pytest.mark.parametrize("count", [1, 3])
def test_link_observation_and_masks_follow_the_satellites_in_view(count):
    settings = CELL | {"traffic": "fixed", "max_ues": 64, "satellites": count}
    env = raenv.batched_env(CONSTELLATION, 1, **settings)
    observations, timeline = env.reset(seed=0)[0], env.task.timeline
    orbits, site = timeline.orbits, timeline.site
    in_view_counts, slots, index_by_pass = set(), [], {}
    for _ in range(60):
        slots.append(slot := int(env.simulator.batch.states["slot"][0]))
        time_s, pools = START_S + SLOT_S * slot, env.simulator.batch.pools[0]
        passes = compute_passes(orbits, site, 10, time_s, time_s)
        angles = compute_look_angles(orbits, site, passes.satellite, time_s)
        known = env.task.known(observations[env.deciding])
        mask = env.action_masks()[env.deciding][0]
        assert mask[0] and mask[1:].sum() == min(count, len(passes.satellite)) > 0
        assert not known.elevations_deg[0, ~mask[1:]].any()
        for choice in np.flatnonzero(mask[1:]):
            row = abs(angles.elevation_deg - known.elevations_deg[0, choice]).argmin()
            rtt_ms = 2 * angles.range_km[row] / LIGHT_KM_PER_MS
            assert pools["elevation_deg"][choice] == pytest.approx(
                angles.elevation_deg[row], abs=0.02
            )
            assert pools["rtt_ms"][choice] == pytest.approx(rtt_ms, abs=1e-3)
            max_rtt_ms = 2 * 2367 / LIGHT_KM_PER_MS  # at the mask, for an altitude of 800 km
            expected_snr_db = -13 + 20 * np.log10(max_rtt_ms / rtt_ms)
            assert pools["snr_db"][choice] == pytest.approx(expected_snr_db, abs=0.2)
            assert 0 <= known.times_left_s[0, choice] - (passes.set_s[row] - time_s) < SLOT_S
            key = passes.satellite[row], round(passes.set_s[row])
            assert index_by_pass.setdefault(key, choice) == choice
        in_view_counts.add(len(passes.satellite))
        observations = env.step(np.ones((1, env.terminals), int))[0]
    assert in_view_counts == {1, 2}
    for slot in set(range(slots[0], slots[-1])) - set(slots):
        time_s = START_S + SLOT_S * slot
        assert not len(compute_passes(orbits, site, 10, time_s, time_s).satellite)
    assert slots[-1] - slots[0] >= len(slots)  # it has crossed a gap


def test_picking_an_empty_choice_equals_waiting():
    env = gym.make(CONSTELLATION, **CELL)
    env.reset(seed=0)
    waiting_env, empty_count = copy.deepcopy(env), 0
    for _ in range(80):
        is_empty = not env.action_masks()[2]
        empty_count += is_empty
        np.testing.assert_equal(env.step(2), waiting_env.step(0 if is_empty else 2))
    assert 0 < empty_count < 80


@pytest.mark.parametrize(
    "settings",
    [
        {"background": (0, 1), "wake_window_ms": 10},
        {"devices": 30, "battery_wh": 1},
        {
            "arrivals": None,
            "ue_classes": {
                "moved": {"traffic": "handover", "burst_ues": 2, "burst_ms": 5, "preambles": 2},
                "new": {"arrivals": 0.5, "deadline_ms": 60},
            },
        },
    ],
)
def test_ues_rewards_and_energy_are_conserved(settings):
    settings = {name: value for name, value in (CELL | settings).items() if value is not None}
    env = gym.make(CONSTELLATION, duration_s=0.35, **settings)
    env.reset(seed=0)
    env.action_space.seed(0)
    total_reward, energy_mj, terminated = 0, 0, False
    while not terminated:
        _, reward, terminated, _, info = env.step(env.action_space.sample())
        total_reward, energy_mj = total_reward + reward, energy_mj + info["energy_mj"]
        counts = env.counts()
        assert counts["arrived"] == sum(counts[key] for key in ("admitted", "gave_up", "waiting"))
    metrics = env.metrics()
    assert counts["waiting"] == 0 < counts["admitted"]
    assert 0 < metrics["coverage"] < 1 and metrics["coverage_wait_ms"] > 0
    assert total_reward == pytest.approx(metrics["reward"] * 8 * 70)
    assert energy_mj == pytest.approx(metrics["energy_mj"] * counts["arrived"], rel=1e-4)


def test_background_arrives_only_while_its_choice_has_a_satellite():
    task = make_task(CONSTELLATION, CELL | {"background": 50})
    timeline, times_s = task.timeline, START_S + SLOT_S * np.arange(200)
    in_view_counts = [
        len(compute_passes(timeline.orbits, timeline.site, 10, time_s, time_s).satellite)
        for time_s in times_s
    ]
    has_arrivals = np.array([each.draw_chunk(0)[:200] > 0 for each in task.arrivals(0)[1:]])
    np.testing.assert_array_equal(has_arrivals.sum(axis=0), np.minimum(in_view_counts, 2))
    assert task.traffic.gap_load == 1


def test_empty_choice_has_no_false_alarms_and_no_preambles_in_the_collision_rate():
    settings = CELL | {"orbits": raenv.Walker(1, 6, 800, 90), "latitude_deg": 90}
    settings |= {"detector": "cnn", "preambles": 104}
    env = raenv.batched_env(CONSTELLATION, 1, **settings)
    env.reset(seed=0)
    for _ in range(20):
        assert not env.action_masks()[..., 2].any()
        env.step(np.ones((1, env.terminals), int))
        batch = env.simulator.batch
        assert not batch.pools["grants"][0, 1] and not batch.pools["recent_load"][0, 1]
    sums = batch.counters[1, 0]
    assert sums["covered_resources"] == 104 * sums["covered_slots"] > 0


def test_every_interface_has_the_same_masks():
    settings = CELL | {"satellites": 6, "traffic": "fixed"}
    env = gym.make(CONSTELLATION, **settings)
    with pytest.raises(gym.error.ResetNeeded):
        env.action_masks()
    env.reset(seed=0)
    expected = env.get_wrapper_attr("action_masks")()
    assert expected.dtype == bool and expected.shape == (7,) and 1 < expected.sum() < 7
    vector_env = gym.make_vec(CONSTELLATION, 2, **settings)
    vector_env.reset(seed=0)
    np.testing.assert_array_equal(vector_env.action_masks(), [expected] * 2)
    parallel_env = raenv.parallel_env(CONSTELLATION, max_ues=8, **settings)
    observations, _ = parallel_env.reset(seed=0)
    masks = parallel_env.action_masks()
    assert {row[0] for row in observations.values()} == {-1, 1}
    for agent, row in observations.items():
        np.testing.assert_array_equal(masks[agent], expected if row[0] > 0 else np.arange(7) == 0)


def test_other_tasks_allow_every_discrete_action():
    for env_id, choice_count in ((CONSTELLATION, 4), (MIMO, 2)):
        (env := gym.make(env_id)).reset(seed=0)
        assert env.action_masks().tolist() == [True] * choice_count
    (env := gym.make(LEO)).reset(seed=0)
    with pytest.raises(raenv.UsageError, match="discrete action"):
        env.action_masks()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("highest-elevation", [0, 0, 1, 0]),
        ("longest-in-view", [0, 0, 0, 1]),
        ("least-loaded", [0, 0, 0, 1]),
        ("random", [1 / 3, 0, 1 / 3, 1 / 3]),
        ("softmax-tuned", None),
        ("softmax-wait", None),
    ],
)
def test_rules_do_not_pick_an_empty_choice(name, expected):
    task, agent_class = make_task(CONSTELLATION, CELL | {"satellites": 3}), raenv.AGENTS.load(name)
    policy = agent_class(task) if expected else agent_class.create_unfitted(task)
    if not expected:
        policy.set_parameters(np.array([[0.5, 0.5]]))
    observations = np.zeros((2, len(task.bounds)), np.float32)  # the second terminal is idle
    observations[:, 0] = 1, -1
    observations[0, 1:10] = (0, 0.8, 0.3, 0, 2, 1, 0, 0.2, 0.6)
    probabilities = policy.decide(observations, Context([np.random.default_rng(0)]))
    assert probabilities.sum(axis=1) == pytest.approx([1, 1]) and probabilities[0, 1] == 0
    assert not expected or probabilities[0] == pytest.approx(expected)


def test_settings_that_need_or_exclude_orbits_raise_usage_error():
    with pytest.raises(raenv.UsageError, match="'longest-in-view' needs orbits"):
        raenv.make_agent("longest-in-view", gym.make(CONSTELLATION))
    for settings in ({"satellite_pass": True}, {"pass_ms": 100}, {"altitude_km": 500}):
        with pytest.raises(raenv.UsageError, match=next(iter(settings))):
            make_task(CONSTELLATION, CELL | settings)
    with pytest.raises(raenv.UsageError, match=r"latitude_deg.* without orbits"):
        make_task(CONSTELLATION, {"latitude_deg": 10})


def test_sky_panel_marks_the_satellites_of_the_choices():
    np.testing.assert_allclose(project_directions([0, 90], [45, 0]), [[0, 0.5], [1, 0]], atol=1e-9)
    env = gym.make(CONSTELLATION, render_mode="rgb_array", **CELL | {"start_time": None})
    env.reset(seed=3)
    env.render()
    _, markers, *texts = env.unwrapped._renderers[0]._sky.artists
    radii = np.hypot(*markers.get_offsets()[markers.get_sizes() > 20].T)
    elevations_deg = env.unwrapped.simulator.batch.pools["elevation_deg"][0]
    expected = elevations_deg[elevations_deg > 0]
    np.testing.assert_allclose(np.sort(90 * (1 - radii)), np.sort(expected), atol=0.02)
    assert {str(index) for index in np.flatnonzero(elevations_deg)} <= {
        text.get_text() for text in texts
    }


@pytest.mark.compiled
def test_coverage_wait_matches_the_gaps_of_the_single_cell():
    settings = {"scenario": "leo-starlink", "orbits": "iridium", "latitude_deg": 0}
    settings |= {"start_time": START_TIME, "orbit_speedup": 100, "duration_s": 100}
    settings |= {"traffic": "fixed", "arrivals": 0.25, "background": 1}
    timeline = make_task(CONSTELLATION, settings).timeline
    schedule = find_schedule(timeline.orbits, timeline.site, 40, START_S, START_S + 10_000)
    row = get_agent_scores(CONSTELLATION, "longest-in-view", seeds=1, **settings)
    assert row.coverage == pytest.approx(schedule.coverage, abs=0.001)
    assert row.coverage_wait_ms_choosing == pytest.approx(10 * schedule.mean_wait_s, rel=0.02)


@pytest.mark.compiled
def test_scenario_ranks_the_rules_below_its_bound():
    agents = ["longest-in-view", "random", "softmax-wait"]
    options = {"scenario": "leo-starlink", "seeds": 3, "slots": 1_400, "warmup": 200}
    rewards = raenv.compare(CONSTELLATION, agents, **options)["reward"]
    assert rewards.is_monotonic_increasing
    assert rewards.max() < compute_reward_bound(
        make_task(CONSTELLATION, {"scenario": "leo-starlink"})
    )


@pytest.mark.slow
@pytest.mark.parametrize("per_terminal", [False, True])
def test_maskable_ppo_trains_and_is_evaluated_with_the_masks(per_terminal, tmp_path):
    from sb3_contrib import MaskablePPO

    settings = CELL | {"satellites": 6, "max_ues": 4}
    env = raenv.make_sb3_env(CONSTELLATION, 2, seed=0, per_terminal=per_terminal, **settings)
    model = MaskablePPO("MlpPolicy", env, n_steps=16, batch_size=32, n_epochs=1, seed=0).learn(1)
    masks = model.rollout_buffer.action_masks.astype(bool)
    observations = model.rollout_buffer.observations
    np.testing.assert_array_equal(masks[:, 1:], observations[:, 13:19] > 0)
    assert not masks.all()
    agent = raenv.make_agent(model, gym.make(CONSTELLATION, **settings))
    for deterministic in (False, True):
        actions, _ = agent.predict(observations, deterministic=deterministic)
        assert masks[np.arange(len(masks)), actions].all() and not agent.caveats
    with pytest.raises(raenv.UsageError, match="cannot apply action masks"):
        raenv.export_policy(model, CONSTELLATION, tmp_path / "policy.pt2", **settings)
