"""Systems that a user registers, as in the examples."""

import runpy
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pettingzoo.test
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import QUICK, get_agent_scores, record_random_trace
from stable_baselines3 import PPO

import raenv
from raenv.protocol import below, transmit, uniform

EXAMPLES = Path(__file__).parents[2] / "examples"
ALOHA = "Aloha-v0"


@pytest.fixture
def aloha():
    return runpy.run_path(EXAMPLES / "slotted_aloha.py")


def transmit_always(observations):
    return np.ones(len(observations))


@pytest.mark.parametrize(
    ("name", "lines"), [("protocol_parts", 30), ("slotted_aloha", 80), ("irsa", 120)]
)
def test_examples_are_short_and_import_only_public_names(name, lines):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < lines
    assert text.count("from raenv") == text.count("from raenv.protocol import")


@pytest.mark.compiled
def test_aloha_matches_closed_form(aloha):
    loads = np.array([0.5, 1, 3])
    agents = [transmit_always, "random", "best-constant"]
    table = raenv.compare(ALOHA, agents, sweep={"arrivals": 8 * loads}, max_attempts=1)
    offered_load = np.column_stack([loads, loads / 2, np.minimum(loads, 1)]).ravel()
    assert list(table["throughput"]) == pytest.approx(
        offered_load * np.exp(-offered_load), abs=0.006
    )
    assert list(table["loss_rate"][::3]) == pytest.approx(1 - np.exp(-loads), abs=0.006)
    (axes,) = raenv.plot(table, "loss_rate").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("New UEs per slot", "Packet loss rate")
    assert "Packet loss rate" in raenv.to_latex(table)


@pytest.mark.compiled
@pytest.mark.filterwarnings("ignore:.*already")
def test_aloha_supports_every_adapter(aloha):
    check_env(gym.make(ALOHA), skip_render_check=True)
    native, sync_env = (gym.make_vec(ALOHA, 2, mode, arrivals=3) for mode in (None, "sync"))
    np.testing.assert_array_equal(
        record_random_trace(native, 200, 0), record_random_trace(sync_env, 200, 0)
    )
    pettingzoo.test.parallel_api_test(raenv.parallel_env(ALOHA, arrivals=3), 50)
    model = PPO("MlpPolicy", raenv.make_sb3_env(ALOHA, 2), n_steps=32, seed=0).learn(64)
    table = raenv.compare(ALOHA, [model, "random"], n_jobs=2, **QUICK)
    assert table["throughput"][0] == pytest.approx(table["throughput"][1], rel=0.2)
    assert len(raenv.records(ALOHA, "random", traffic="fixed", **QUICK)) == 200
    rendering_env = gym.make(ALOHA, render_mode="rgb_array")
    record_random_trace(rendering_env, 30, 0)
    assert rendering_env.render().std() > 0


@pytest.mark.slow
def test_aloha_trains_from_the_command_line(python, tmp_path):
    shutil.copy(EXAMPLES / "slotted_aloha.py", tmp_path)
    command = f"train slotted_aloha:{ALOHA} --set arrivals=24 --set max_attempts=1 --csv a.csv"
    process = python("-m", "raenv", *command.split(), "--steps", 500_000, "--hyper", "n_envs=128")
    assert "loss_rate" in process.stdout
    scores = pd.read_csv(tmp_path / "a.csv").set_index("agent")["throughput"]
    assert scores["ppo"] == pytest.approx(1 / np.e, abs=0.015)


@pytest.mark.compiled
def test_irsa_throughput_peaks_match_reference():
    agents = runpy.run_path(EXAMPLES / "irsa.py")["AGENTS"]
    options = {"traffic": "fixed", "slots": 100, "warmup": 0, "seeds": 4}
    table = raenv.compare("Irsa-v0", agents, sweep={"arrivals": range(110, 181, 10)}, **options)
    peaks = table.loc[table.groupby("agent")["throughput"].idxmax()]
    assert list(peaks["throughput"]) == pytest.approx([0.536, 0.766], abs=0.02)
    assert list(peaks["arrivals"] / 200) == pytest.approx([0.65, 0.8], abs=0.051)
    assert get_agent_scores("Irsa-v0", "random", arrivals=20, **QUICK)["energy"] == pytest.approx(
        3.6, abs=0.1
    )
    env = gym.make("Irsa-v0", arrivals=2, traffic="fixed")
    env.reset(seed=0)
    assert [env.step(action)[1] for action in (1, 4)] == [0, 2]
    with pytest.raises(raenv.UsageError, match="from 0 to 4"):
        env.step(5)


@pytest.mark.compiled
def test_station_action_controls_custom_system():
    def begin(env, due):
        for ue in due:
            ue.resource = below(env.state.protocol_stream, len(env.resources))
        transmit(env, due)

    def apply_action(env, action):
        env.state.probability = action[0] / 4

    def resolve(env, attempts):
        for attempt in attempts:
            attempt.admitted = uniform(env.state.policy_stream) < env.state.probability

    class State(raenv.protocol.State):
        probability: float

    class Gate(raenv.System):
        settings_class, ues_decide, resources = raenv.Settings, False, 1
        slot = raenv.Slot(begin, resolve, apply_action=apply_action)
        records = raenv.Records(state=State)

        def observation_bounds(self):
            return {"nothing": (0, 1)}

        def declare_actions(self):
            return raenv.Actions(5)

    raenv.register("Gate-v0", Gate)
    result = get_agent_scores(
        "Gate-v0", lambda observations: np.full(len(observations), 3), max_attempts=1
    )
    assert result["failure_rate"] == pytest.approx(0.25, abs=0.015)


@pytest.mark.compiled
def test_invalid_system_raises_usage_error(aloha):
    def resolve(env, attempts):
        env.counters.lots += 1

    class Faulty(aloha["Aloha"]):
        slot = aloha["Aloha"].slot._replace(resolve=resolve)

    raenv.register("Faulty-v0", Faulty)
    with pytest.raises(raenv.UsageError, match=r"(?s)lots.*test_own_systems.py, line") as error:
        gym.make("Faulty-v0")
    assert len(str(error.value).splitlines()) == 3
    for env_id, system, message in (
        ("Aloha", Faulty, "a name and a version"),
        ("LeoRach-v0", Faulty, "own ids"),
        ("Bare-v0", raenv.System, "lacks settings_class and slot"),
    ):
        with pytest.raises(raenv.UsageError, match=message):
            raenv.register(env_id, system)
