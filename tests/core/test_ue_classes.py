"""UE classes with separate traffic, limits, rewards and resources."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import (
    ACCESS_IDS,
    CONSTELLATION,
    IOT_IDS,
    IOT_WITHOUT_ORBITS,
    LEO,
    LEO_UE,
    MIMO,
    MIMO_BS,
    QUICK,
    get_agent_scores,
    make_constant_station_policy,
    record_random_trace,
    run_agent_episode,
)
from hypothesis import given
from hypothesis import strategies as st
from reduced_evaluation import LEO_CLASSES_WARMUP

import raenv
from raenv_agents import training

TWO_CLASSES = {
    "urgent": {"arrivals": 4, "deadline_ms": 100, "preambles": 24, "weight": 5},
    "tolerant": {"arrivals": 36},
}


def make_two_classes(env_id, factor=1):
    if env_id in IOT_IDS:
        urgent = {"arrivals": 3 * factor, "deadline_ms": 3000, "resources": 12, "replicas": 2}
        return {"urgent": urgent | {"weight": 5}, "tolerant": {"arrivals": 9 * factor}}
    if env_id not in (MIMO, MIMO_BS):
        return {
            name: values | {"arrivals": factor * values["arrivals"]}
            for name, values in TWO_CLASSES.items()
        }
    urgent = {"inactive_ues": 2000 * factor, "deadline_ms": 4, "pilots": 3, "weight": 5}
    return {"urgent": urgent, "tolerant": {"inactive_ues": 7000 * factor, "max_attempts": 4}}


@pytest.mark.parametrize(
    ("env_id", "agent", "classes"),
    [
        (
            LEO,
            "p-star",
            {
                "a": {"arrivals": 9, "preambles": 20, "deadline_ms": 150},
                "b": {"arrivals": 30, "preambles": 84, "backoff_ms": 80, "max_attempts": 3},
            },
        ),
        (
            LEO_UE,
            "p-star",
            {
                "a": {"arrivals": 3, "preambles": 5, "max_attempts": 3},
                "b": {"arrivals": 25, "preambles": 99},
            },
        ),
        (
            MIMO,
            "oracle-strongest",
            {
                "a": {"inactive_ues": 2500, "pilots": 3, "retry_probability": 0.2},
                "b": {"inactive_ues": 9000, "pilots": 7, "deadline_ms": 5},
            },
        ),
    ],
)
def test_fixed_partition_matches_separate_systems(env_id, agent, classes):
    combined = get_agent_scores(env_id, agent, ue_classes=classes, seeds=12)
    for name, settings in classes.items():
        separate = get_agent_scores(env_id, agent, seeds=12, **settings)
        for metric in ("delay_ms", "failure_rate", "attempts", "energy", "success_delay_ms"):
            margin = separate[f"{metric}_ci"] + combined[f"{metric}_{name}_ci"]
            assert combined[f"{metric}_{name}"] == pytest.approx(separate[metric], abs=margin)


@pytest.mark.compiled
@pytest.mark.parametrize("env_id", ACCESS_IDS)
@given(
    factor=st.sampled_from([0, 1, 20]),
    max_ues=st.none() | st.integers(1, 200),
    seed=st.integers(0, 99),
)
def test_each_class_is_conserved_and_observations_stay_in_bounds(env_id, factor, max_ues, seed):
    controls = {"controls": ("barring", "partition")} if env_id in (LEO, MIMO_BS) else {}
    controls |= {"max_ues": max_ues}
    if env_id in IOT_IDS:  # their default kernels, without a long gap
        controls = {"devices": max_ues or 200, "orbits": "iridium", "elevation_deg": 8}
    env = gym.make(env_id, ue_classes=make_two_classes(env_id, factor), **controls)
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(50):
        assert observation in env.observation_space
        counts = env.counts()
        for suffix in ("_urgent", "_tolerant"):
            accounted_count = sum(
                counts[name + suffix] for name in ("admitted", "gave_up", "blocked", "waiting")
            )
            assert counts["arrived" + suffix] == accounted_count
        if env_id != CONSTELLATION:
            assert counts["arrived"] == counts["arrived_urgent"] + counts["arrived_tolerant"]
        observation = env.step(env.action_space.sample())[0]


@pytest.mark.compiled
@pytest.mark.parametrize("env_id", ACCESS_IDS)
def test_records_match_class_metrics_and_respect_deadline(env_id):
    controls = {"controls": ("barring", "partition")} if env_id in (LEO, MIMO_BS) else {}
    controls |= IOT_WITHOUT_ORBITS if env_id in IOT_IDS else {}
    settings = {"ue_classes": (classes := make_two_classes(env_id)), **controls, **QUICK}
    result, ues = (
        get_agent_scores(env_id, "random", **settings),
        raenv.records(env_id, "random", **settings),
    )
    for name in classes:
        class_ues = ues[ues["ue_class"] == name]
        assert result[f"delay_ms_{name}"] == pytest.approx(class_ues["delay_ms"].mean())
        assert result[f"failure_rate_{name}"] == pytest.approx(1 - class_ues["admitted"].mean())
        assert result[f"attempts_{name}"] == pytest.approx(class_ues["attempts"].mean())
    max_delay_ms = ues.groupby("ue_class")["delay_ms"].max()
    assert max_delay_ms["urgent"] == pytest.approx(classes["urgent"]["deadline_ms"])
    assert max_delay_ms["urgent"] < max_delay_ms["tolerant"]


@pytest.mark.parametrize("env_id", [LEO, LEO_UE])
def test_class_weight_matches_equivalent_reward_fn(env_id):
    def compute_weighted_reward(outcomes):
        return sum(
            weight
            * (
                outcomes[f"admitted_{name}"]
                - outcomes[f"gave_up_{name}"]
                - outcomes[f"waited_ms_{name}"] / 200
            )
            for name, weight in (("urgent", 5), ("tolerant", 1))
        )

    unweighted = TWO_CLASSES | {
        "urgent": {k: v for k, v in TWO_CLASSES["urgent"].items() if k != "weight"}
    }
    envs = (
        gym.make(env_id, ue_classes=TWO_CLASSES),
        gym.make(env_id, ue_classes=unweighted, reward_fn=compute_weighted_reward),
    )
    np.testing.assert_allclose(*(record_random_trace(env, 300, seed=0) for env in envs), atol=1e-9)


def test_terminal_shortage_blocks_classes_equally():
    result = get_agent_scores(LEO, "p-star", ue_classes=TWO_CLASSES, max_ues=100)
    assert result["blocked_rate_urgent"] == pytest.approx(result["blocked_rate_tolerant"], abs=0.01)
    assert result["blocked_rate"] > 0.3


@pytest.mark.compiled
def test_grant_shortage_affects_pools_equally():
    classes = {"a": {"arrivals": 4, "preambles": 6}, "b": {"arrivals": 4}}
    ues = raenv.records(
        LEO,
        "conventional",
        ue_classes=classes,
        traffic="fixed",
        max_grants=3,
        max_attempts=1,
        detector="ideal",
    )
    has_rar = (ues["energy"] > 1).groupby(ues["ue_class"]).mean()
    assert has_rar["a"] == pytest.approx(has_rar["b"], abs=0.025)


@pytest.mark.compiled
def test_constant_controls_match_class_settings():
    settings = {"ue_classes": TWO_CLASSES, "controls": ("backoff", "barring", "partition")}
    station = make_constant_station_policy(
        settings, partition=40, barring={"tolerant": 0.5}, backoff_ms=(5, 80)
    )
    fixed = {
        "urgent.preambles": 40,
        "urgent.backoff_ms": 5,
        "tolerant.barring": 0.5,
        "tolerant.backoff_ms": 80,
    }
    fixed = {f"ue_classes.{name}": value for name, value in fixed.items()}
    actual, expected = (
        get_agent_scores(LEO, station, **settings),
        get_agent_scores(LEO, "p-star", **settings, **fixed),
    )
    for metric in ("delay_ms_urgent", "delay_ms_tolerant", "failure_rate_urgent"):
        assert actual[metric] == pytest.approx(expected[metric], abs=2 * actual[f"{metric}_ci"])
    assert actual["delay_ms_tolerant"] > 500


def test_observations_include_class_features():
    station = gym.make(
        LEO, ue_classes=TWO_CLASSES | {"urgent": {"arrivals": 0, "preambles": 24}}, detector="ideal"
    )
    observation = dict(zip(station.observation_names, station.reset(seed=0)[0], strict=True))
    assert observation["class_0_urgent"] == 1 > observation["class_0_tolerant"]
    terminal_env = raenv.batched_env(LEO, ue_classes=TWO_CLASSES, traffic="fixed", detector="ideal")
    assert terminal_env.observation_names[-2:] == ["is_urgent", "is_tolerant"]
    assert list(terminal_env.reset(seed=0)[0][0, :, -2:].sum(axis=0)) == [4, 36]


def test_unbounded_traffic_continues_until_trace_class_is_served():
    classes = {"alarm": {"traffic": [0, 1, 2, 996]}, "meters": {"arrivals": 2, "traffic": "fixed"}}
    env = gym.make(LEO, ue_classes=classes)
    assert run_agent_episode(env, "p-star")[1]["truncated"]
    assert (env.counts()["arrived_alarm"], env.counts()["waiting_alarm"]) == (4, 0)
    assert env.counts()["arrived_meters"] > 400


def test_alarms_occur_once_per_period():
    ues = raenv.records(
        LEO, "p-star", traffic="alarms", arrivals=(0, 20), seeds=1, slots=4000, warmup=0
    )
    alarms = ues.groupby(ues["arrival_ms"] // 2000)["arrival_ms"].agg(["min", "max", "size"])
    assert list(alarms["max"] - alarms["min"]) == pytest.approx([200] * 10, abs=5)
    assert alarms["size"].mean() == pytest.approx(800, rel=0.04)
    assert (alarms["min"] % 2000).std() > 200


def test_python_toml_and_set_option_give_same_result(cli, tmp_path):
    (tmp_path / "a.toml").write_text(
        "[ue_classes.urgent]\narrivals = 4\ndeadline_ms = 50\npreambles = 24\nweight = 5\n"
        "[ue_classes.tolerant]\narrivals = 36\n[sweep]\nue_classes.urgent.deadline_ms = [100]\n"
    )
    dotted = [
        f"--set=ue_classes.{name}.{k}={v}"
        for name, values in TWO_CLASSES.items()
        for k, v in values.items()
    ]
    urgent = "{arrivals=4, deadline_ms=100, preambles=24, weight=5}"
    inline = f"ue_classes={{urgent={urgent}, tolerant={{arrivals=36}}}}"
    run_options = [
        "--agents",
        "p-star",
        "--seeds",
        2,
        "--slots",
        100,
        "--warmup",
        20,
        "--csv",
        "out.csv",
    ]
    for arguments in (["--config", "a.toml"], dotted, ["--set", inline]):
        assert "failure_rate_urgent" in cli("compare", LEO, *arguments, *run_options)
        assert pd.read_csv("out.csv")["reward"][0] == pytest.approx(
            get_agent_scores(LEO, "p-star", ue_classes=TWO_CLASSES, **QUICK)["reward"]
        )


@pytest.mark.slow
def test_run_with_classes_resumes_plots_and_renders(tmp_path):
    run = training.train(
        LEO, tmp_path / "run", hyperparameters={"steps": 1, "n_envs": 2}, ue_classes=TWO_CLASSES
    )
    training.resume(run, 1)
    table = raenv.compare(
        LEO, run, ue_classes=TWO_CLASSES, sweep={"ue_classes.urgent.arrivals": [2, 4]}, **QUICK
    )
    axes = raenv.plot(table, "delay_ms_urgent").axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == (
        "New UEs per slot, urgent",
        "Delay, urgent (ms)",
    )
    with pytest.raises(raenv.UsageError, match="ue_classes"):
        raenv.compare(LEO, run)
    env = gym.make(LEO, ue_classes=TWO_CLASSES, render_mode="ansi")
    record_random_trace(env, 5, seed=0)
    assert "tolerant" in env.render()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ue_classes": {"a": {"dedline_ms": 5}}}, "'a'.*'dedline_ms'.*'deadline_ms'"),
        ({"ue_classes": {"a": {"preambles": 105}}}, "'a'.*preambles=105"),
        ({"ue_classes": {"a": {"preambles": 0}}}, "'a'.*preambles=0"),
        ({"ue_classes": {"a": {"preambles": 60}, "b": {"preambles": 60}}}, "60 for a and 60 for b"),
        ({"ue_classes": {"a": {"preambles": 104}, "b": {}}}, "'b'.*has no preambles"),
        ({"ue_classes": {"a": {"arrivals": -1}}}, "'a'.*arrivals=-1 is out of range"),
        ({"ue_classes": {"a": {"burst_ues": 9}}}, "'a'.*burst_ues=9 has no effect"),
        ({"ue_classes": {"a": {"traffic": "poison"}}}, "'a'.*'poisson'"),
        ({"ue_classes": {"a": {"weight": "5"}}}, "'a'.*weight"),
        ({"ue_classes": {"a b": {}}}, "cannot name a class"),
        ({"ue_classes": ["a"]}, "a dict for each class"),
        ({"ue_classes": TWO_CLASSES, "arrivals": 3}, "arrivals=3 has no effect"),
        ({"controls": "partition"}, "needs two classes"),
    ],
)
def test_invalid_class_settings_raise_usage_error(settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(LEO, **settings)


@pytest.mark.compiled
def test_pretrained_policy_halves_missed_deadlines(set_warmup):
    set_warmup(LEO_CLASSES_WARMUP)
    table = raenv.compare(LEO, ["best-constant", "pretrained"], scenario="leo-classes", seeds=3)
    (urgent, tolerant), pretrained_rates = table[
        ["failure_rate_urgent", "failure_rate_tolerant"]
    ].to_numpy()
    assert pretrained_rates[0] <= urgent / 2
    assert pretrained_rates[1] <= tolerant


@pytest.mark.parametrize("env_id", ["LeoRach-v0", "LeoConstellation-v0"])
def test_overall_delay_percentile_matches_records(env_id):
    settings = {"ue_classes": {"a": {"arrivals": 4}, "b": {"arrivals": 20}}, "detector": "ideal"}
    run_options = {"seeds": 2, "slots": 100, "warmup": 50}
    table = raenv.compare(env_id, ["random"], **run_options, **settings).set_index("agent")
    ues = raenv.records(env_id, "random", **run_options, **settings)
    expected = ues[ues["admitted"]]["delay_ms"].quantile(0.95)
    assert table.loc["random", "delay_p95_ms"] == pytest.approx(expected, rel=0.03)
