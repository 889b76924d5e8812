import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, QUICK, get_agent_scores, make_constant_station_policy, run_agent_episode
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from reduced_evaluation import LEO_CLASSES_WARMUP

import raenv
from raenv.leo.settings import BACKOFF_VALUES_MS

CONTROLS = ("probability", "backoff", "grants", "barring")

BARRING_SCENARIOS = [
    name
    for name, (env_id, overrides) in raenv.SCENARIOS.items()
    if env_id == LEO and "barring" in overrides.get("controls", ())
]


@pytest.mark.compiled
@pytest.mark.parametrize("agent", ["p-star", "p-star-exact", "conventional", "dra", "dcra"])
@hypothesis_settings(max_examples=6)
@given(controls=st.sets(st.sampled_from(CONTROLS), min_size=1).map(sorted))
def test_paper_agents_are_invariant_to_controls(agent, controls):
    rows = [agent, raenv.Agent(agent, controls=controls)]
    table = raenv.compare(LEO, rows, arrivals=20, **QUICK)
    assert list(table[["delay_ms", "reward"]].nunique()) == [1, 1]


@pytest.mark.compiled
@pytest.mark.parametrize("levels", [None, 16])
@hypothesis_settings(max_examples=6)
@given(backoff_ms=st.sampled_from(BACKOFF_VALUES_MS), grants=st.integers(1, 4))
def test_constant_control_matches_setting(levels, backoff_ms, grants):
    settings = {"controls": ["grants", "backoff"], "action_levels": levels}
    policy = make_constant_station_policy(settings, backoff_ms=backoff_ms, grants=grants)
    fixed = get_agent_scores(LEO, "p-star", backoff_ms=backoff_ms, grants=grants, **QUICK)
    assert get_agent_scores(LEO, policy, **settings, **QUICK)["reward"] == fixed["reward"]


def test_grants_are_capped_and_reduce_reward():
    env = gym.make(LEO, grants=4, max_grants=50, grant_cost=0.1, delay_scale_ms=1e12)
    env.reset(seed=0)
    for _ in range(5):
        _, reward, *_, info = env.step(np.ones(6))
        assert info["grants"] == 50
        assert reward * 104 == pytest.approx(info["admitted"] - 5)


def test_barred_ues_accumulate_delay_and_fail_at_deadline():
    settings = {"controls": "barring", "traffic": lambda ms: 30 * (ms == 5), "deadline_ms": 2000}
    env = gym.make(LEO, **settings)
    env.reset(seed=0)
    infos = [env.step([-1])[4] for _ in range(402)]
    barred = env.unwrapped.counts()["arrived"]
    assert [info["waited_ms"] for info in infos] == [0] + [5 * barred] * 400 + [0]
    assert infos[-1]["gave_up"] == barred > 0
    assert (env.unwrapped.metrics()["delay_ms"], env.unwrapped.metrics()["attempts"]) == (2000, 0)


@pytest.mark.compiled
def test_barred_ue_retries_after_mean_barring_ms():
    settings = {"controls": "barring", "barring_ms": 300, "arrivals": 2}
    result = get_agent_scores(LEO, make_constant_station_policy(settings, barring=0.5), **settings)
    assert result["delay_ms"] == pytest.approx(26 + 302.5, rel=0.03)


def test_discrete_action_repeats_for_control_period():
    env = gym.make(LEO, controls="barring", action_levels=16, control_period_slots=10)
    per_slot_env = gym.make(LEO, controls="barring", action_levels=16)
    assert env.action_space == gym.spaces.Discrete(16)
    env.reset(seed=0), per_slot_env.reset(seed=0)
    for level in (3, 15, 0):
        steps, (observation, reward, *_) = (
            [per_slot_env.step(level) for _ in range(10)],
            env.step(level),
        )
        assert reward == pytest.approx(sum(step[1] for step in steps))
        assert np.array_equal(observation, steps[-1][0])
    with pytest.raises(raenv.UsageError, match="must be integers"):
        env.step(16)
    two_control_env = gym.make(LEO, controls=["probability", "barring"], action_levels=5)
    assert two_control_env.action_space == gym.spaces.MultiDiscrete([5] * 7)


@pytest.mark.compiled
@pytest.mark.parametrize("scenario", BARRING_SCENARIOS)
def test_reward_ranks_barring_above_p_star(scenario, set_warmup):
    if scenario == "leo-classes":
        set_warmup(LEO_CLASSES_WARMUP)
    agents, seeds = ["p-star", "dynamic-acb", "oracle-acb"], 3
    if "orbits" in raenv.SCENARIOS[scenario][1]:  # each seed has its own passes
        set_warmup(1000)
        seeds = 6
    if scenario == "leo-handover":  # barring frees preambles only together with the partition
        agents = ["p-star", "dynamic-partition"]
    table = raenv.compare(LEO, agents, scenario=scenario, baseline="p-star", seeds=seeds)[1:]
    assert (table["reward_diff"] > table["reward_diff_ci"]).all()
    # Urgent UEs miss their deadline under any barring factor.
    metric = {"leo-classes": "failure_rate_tolerant", "leo-handover": "failure_rate_new"}
    assert (table[metric.get(scenario, "failure_rate")] < 0.02).all()


@pytest.mark.compiled
def test_pass_delay_and_snr_match_orbit():
    assert gym.make(LEO, satellite_pass=True).unwrapped.task.traffic.slots * 5 == pytest.approx(
        245_000, rel=0.01
    )
    settings = {"scenario": "leo-pass", "traffic": "poisson", "arrivals": 1, "pass_ms": 10_000}
    ues = raenv.records(LEO, "p-star", seeds=1, **settings)
    min_delay_ms = ues.groupby(ues["arrival_ms"] // 100)["delay_ms"].min().to_numpy()
    assert min_delay_ms[[0, 50, -1]] == pytest.approx([36.5, 19, 36.5], abs=0.4)
    env = gym.make(LEO, **settings)
    assert env.unwrapped.task.pass_geometry["snr_db"][[0, 1000]] == pytest.approx(
        [-13, -2.84], abs=0.01
    )
    assert run_agent_episode(env, "p-star")[1]["terminated"]


@pytest.mark.slow
def test_table_matches_waveform_over_pass():
    settings = {"satellite_pass": True, "pass_ms": 2000, "snr_db": -27, "arrivals": 10, "seeds": 3}
    table, waveform = (
        get_agent_scores(LEO, "conventional", phy=phy, **settings) for phy in ("table", "waveform")
    )
    stationary = get_agent_scores(LEO, "conventional", snr_db=-27, arrivals=10)
    assert table["attempts"] == pytest.approx(waveform["attempts"], rel=0.03)
    assert table["attempts"] < 0.8 * stationary["attempts"]
