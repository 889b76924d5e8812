"""Measurement windows, terminal counts and UE classes match the requested settings."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    CONSTELLATION,
    LEO,
    LEO_UE,
    MIMO,
    MIMO_BS,
    QUICK,
    get_agent_scores,
    make_terminal_settings,
    run_agent_episode,
)

import raenv

ALARM = {"traffic": "uniform", "burst_ues": 2000, "burst_ms": 100}
BURST_AND_BACKGROUND = {"alarm": ALARM, "bg": {"arrivals": 50}}
RARE_ALARMS = {
    "traffic": "alarms",
    "arrivals": (30, 150),
    "alarm_period_ms": 300_000,
    "alarm_ms": 1000,
}


def test_burst_starts_after_background_warmup():
    result = get_agent_scores(LEO, "p-star", ue_classes=BURST_AND_BACKGROUND, seeds=16)
    assert result["failure_rate_alarm"] == pytest.approx(0.196, abs=0.02)
    assert result["delay_ms_alarm"] == pytest.approx(190, rel=0.05)
    assert not result["steady"]  # more `slots` dilute the burst in the metrics of all UEs
    ues = raenv.records(LEO, "p-star", ue_classes=BURST_AND_BACKGROUND, seeds=1, slots=50)
    alarms, others = (ues[ues["ue_class"] == name] for name in BURST_AND_BACKGROUND)
    assert (len(alarms), alarms["arrival_ms"].min(), alarms["arrival_ms"].max()) == (2000, 0, 95)
    assert others["arrival_ms"].max() == 100 + 49 * 5


def test_burst_episode_warms_up_background_and_ends_when_burst_is_served():
    env = gym.make(LEO, ue_classes=BURST_AND_BACKGROUND)
    final_infos = [run_agent_episode(env, "p-star", seed)[1] for seed in range(16)]
    assert all(info["truncated"] for info in final_infos)
    failures = np.mean([info["metrics"]["failure_rate_alarm"] for info in final_infos])
    assert failures == pytest.approx(0.196, abs=0.02)
    counts = env.unwrapped.counts()
    assert (counts["arrived_alarm"], counts["waiting_alarm"]) == (2000, 0)
    assert counts["waiting_bg"] > 100


@pytest.mark.compiled
def test_burst_starts_after_warmup_in_constellation_and_satellite_pass():
    def evaluate_warmups(env_id, name, **settings):
        options = {"seeds": 4, "slots": 1} | settings
        return [get_agent_scores(env_id, name, warmup=warmup, **options) for warmup in (0, None)]

    empty, warmed_up = evaluate_warmups(CONSTELLATION, "random", background=55, **ALARM)
    assert warmed_up["delay_ms_choosing"] > 1.2 * empty["delay_ms_choosing"]
    empty, warmed_up = evaluate_warmups(
        LEO, "p-star", ue_classes=BURST_AND_BACKGROUND, satellite_pass=True, pass_ms=2000
    )
    assert warmed_up["failure_rate_alarm"] > empty["failure_rate_alarm"] + 0.05


@pytest.mark.slow
def test_default_window_covers_alarm_period():
    result = get_agent_scores(LEO, "p-star", seeds=4, **RARE_ALARMS)
    assert result["failure_rate"] == pytest.approx(0.012, abs=0.002)
    assert "window" not in result
    assert (
        "10 s of a period of 300 s"
        in get_agent_scores(LEO, "p-star", seeds=1, slots=2000, **RARE_ALARMS)["window"]
    )


@pytest.mark.parametrize(
    ("env_id", "settings", "slots"),
    [
        (LEO, {"traffic": "wave", "arrivals": (1, 2), "wave_ms": 7500}, 3000),
        (MIMO, {"traffic": "wave", "inactive_ues": (100, 200)}, 10_000),
        (CONSTELLATION, {"arrivals": 1, "background": (0, 1)}, 4000),
    ],
)
def test_default_window_covers_wave_and_pass_periods(env_id, settings, slots):
    result = get_agent_scores(env_id, "random", seeds=1, per_seed=True, **settings)
    assert result["successes_per_slot_weight"] == slots
    assert "of a period of" in get_agent_scores(env_id, "random", **QUICK, **settings)["window"]


def run_batched_episode(env, agent, options=None):
    """Return the metrics of one `batched_env` episode with default station actions."""
    policy, task = raenv.make_agent(agent, env, seed=0), env.unwrapped.task
    observations, _ = env.reset(seed=0, options=options)
    station_action = task.station and task.host.actions.from_units(
        task.host.actions.default_units()[None]
    )
    while True:
        actions = policy.predict(observations[0] if task.station else observations)[0]
        observations, _, terminated, truncated, _ = env.step(
            (actions, station_action) if task.station else actions
        )
        if terminated or truncated:
            return env.unwrapped.metrics()


LONG_EPISODE = {"episode_slots": 1500}


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"station": True, "controls": "backoff", "barring": 0.3, **LONG_EPISODE}, None),
        ({"ue_classes": {"slow": {"backoff_ms": 960}}, **LONG_EPISODE}, None),
        ({"station": True, "scenario": "tr37868-acb", "barring": 0.4, "burst_ues": 9000}, None),
        ({"max_grants": 15, "arrivals": 14, **LONG_EPISODE}, None),
        ({"arrivals": 10, **LONG_EPISODE}, {"arrivals": 45}),
    ],
)
def test_default_terminal_count_blocks_no_request(settings, options):
    agent = "conventional" if "scenario" in settings else "p-star"
    metrics = run_batched_episode(raenv.batched_env(LEO_UE, **settings), agent, options)
    assert metrics["blocked_rate"] == 0 < metrics["throughput"]


@pytest.mark.parametrize("credit", ["difference", "individual", "contention"])
def test_request_without_free_terminal_fails(credit):
    env = raenv.batched_env(MIMO, inactive_ues=500, credit=credit)
    env.reset(seed=0, options={"inactive_ues": 40_000})
    admitted = 0
    for _ in range(100):
        assert env.deciding.all() and env.state().max() <= 30
        pilots = env.state().reshape(env.terminals, -1)[:, -2]
        # Every terminal repeats its pilot. The requests that have no terminal stay silent.
        sender_counts = (pilots[:, None] == pilots).sum(axis=1)
        expected = (sender_counts == 1).astype(int)
        admitted += expected.sum()
        if credit == "difference":  # either of two senders prevents the other's success
            expected -= sender_counts == 2
        assert env.step(np.ones((1, env.terminals), int))[1][0].tolist() == expected.tolist()
    counts, metrics = env.counts(), env.metrics()
    assert counts["arrived"] == counts["admitted"] + counts["gave_up"] + counts["waiting"]
    assert 0.5 < metrics["blocked_rate"] <= metrics["failure_rate"]
    assert admitted == counts["admitted"] > 0


@pytest.mark.compiled
def test_stateful_policy_is_evaluated_without_blocking():
    class StatefulAgent:
        def predict(self, observations, state=None, episode_start=None):
            return np.where(observations[:, 1] > 0, 1, 0.3), 0

    agents = {
        "memory": StatefulAgent(),
        "none": lambda observations: np.where(observations[:, 1] > 0, 1, 0.3),
    }
    table = raenv.compare(LEO_UE, agents, backoff_ms=20, max_grants=15, arrivals=14, seeds=2)
    assert table["blocked_rate"][0] == 0
    assert table["delay_ms"][0] == pytest.approx(table["delay_ms"][1], rel=0.05)


@pytest.mark.parametrize(
    "slip",
    [
        {"ue_classes.Urgent.weight": 5},
        {"ue_classes.urgnet.arrivals": 5},
        {"ue_classes.x.weight": 2},
    ],
)
def test_misspelled_ue_class_is_rejected(slip):
    with pytest.raises(raenv.UsageError, match=r"Unknown class.*urgent"):
        gym.make(LEO, scenario="leo-classes", **slip)


def test_dotted_setting_adds_ue_class():
    env = gym.make(LEO, scenario="leo-classes", **{"ue_classes.meters.arrivals": 1})
    assert list(env.unwrapped.settings.ue_classes) == ["urgent", "tolerant", "meters"]
    with pytest.raises(raenv.UsageError, match="Did you mean 'urgent'"):
        gym.make(LEO, **{"ue_classes.urgent.arrivals": 1, "ue_classes.urgnet.weight": 5})


def test_mutating_ue_classes_argument_does_not_affect_env():
    classes = {"only": {"arrivals": 3}}
    env = gym.make(LEO, ue_classes=classes)
    classes["only"]["arrivals"] = 30
    env.reset(options={"backoff_ms": 5})
    assert env.unwrapped.settings.ue_classes == {"only": {"arrivals": 3}}


def test_sweep_of_unused_setting_is_rejected():
    with pytest.raises(raenv.UsageError, match="snr_db=-20 has no effect with detector='singles'"):
        raenv.compare(LEO, "conventional", scenario="tr37868", sweep={"snr_db": [-20, 0]})
    agents = {"cnn": "p-star", "bound": raenv.Agent("p-star", detector="ideal")}
    delays = raenv.compare(LEO, agents, sweep={"snr_db": [-13, -10]}, **QUICK)["delay_ms"]
    assert delays[0] != delays[2] and delays[1] == delays[3]


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("env_id", "settings", "rule"),
    [
        (LEO_UE, {"controls": "backoff"}, {"probability": (1, 0.3, 0.2, 0.2, 0.2, 0.2)}),
        (MIMO, {"controls": "attempts"}, {"threshold": 0.3}),
    ],
)
def test_fixed_station_rule_applies_to_ue_agents(env_id, settings, rule):
    station = LEO if env_id == LEO_UE else MIMO_BS
    station_action = gym.make(station, **settings).unwrapped.encode_action()

    def repeat_station_action(observations):
        return np.stack([station_action] * len(observations))

    joint_agent = raenv.Agent(
        lambda observations: np.ones(len(observations)),
        station=repeat_station_action,
        **settings,
        **rule,
    )
    station_result = get_agent_scores(station, repeat_station_action, seeds=2, **settings, **rule)
    assert get_agent_scores(env_id, joint_agent, seeds=2)["throughput"] == pytest.approx(
        station_result["throughput"], abs=0.01
    )


@pytest.mark.parametrize(
    "scenario",
    [name for name, (env_id, _) in raenv.SCENARIOS.items() if raenv.TASKS.load(env_id).partner],
)
def test_scenario_supports_station_agent(scenario):
    env_id = raenv.SCENARIOS[scenario][0]
    terminals = make_terminal_settings(env_id, 8)
    env = raenv.parallel_env(env_id, scenario=scenario, station=True, **terminals)
    env.reset(seed=0)
    rewards = env.step({agent: env.action_space(agent).sample() for agent in env.agents})[1]
    assert "station" in rewards


FOUR_CLASSES = {name: {"arrivals": 1, "preambles": 10} for name in "abc"} | {"d": {"arrivals": 1}}


def get_pool_sizes(env, action):
    env.reset(seed=0)
    observations = dict(zip(env.unwrapped.observation_names, env.step(action)[0], strict=True))
    return [round(104 * observations[f"pool_share_{name}"]) for name in FOUR_CLASSES]


def test_neutral_partition_is_equal_and_oversized_partition_is_rejected():
    env = gym.make(LEO, ue_classes=FOUR_CLASSES, controls="partition")
    assert get_pool_sizes(env, np.zeros(3)) == [26] * 4
    for sizes in ([1, 60, 7], [25, 26, 27], [101, 1, 1]):
        action = env.unwrapped.encode_action(partition=sizes)
        assert get_pool_sizes(env, action) == [*sizes, 104 - sum(sizes)]
    with pytest.raises(raenv.UsageError, match="takes 180 of preambles=104"):
        env.unwrapped.encode_action(partition=[60, 60, 60])


@pytest.mark.slow
def test_collapsed_flag_is_set_and_reported():
    table = raenv.compare(LEO, ["conventional", "p-star"], arrivals=46, seeds=2)
    assert list(table["collapsed"]) == [True, False]
    assert list(table["recovers"]) == [False, True]
    assert "collapsed" in raenv.to_latex(table) and "recover" not in raenv.to_latex(table)
    overloaded = raenv.compare(MIMO, ["sucre", "mlp-sucre"], inactive_ues=30_000, seeds=2)
    assert list(overloaded["collapsed"]) == [True, False]
