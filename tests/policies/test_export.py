"""Exported policies: their actions without raenv, their descriptions, and their errors."""

import json
import logging
import pickle
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CHANNEL, CONSTELLATION, LEO, LEO_UE, MIMO_BS
from released import make_0_2_0, make_0_3_0, make_format_1
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize

import raenv
from raenv.core.lookup import make_task
from raenv.envs.spaces import make_observation_space
from raenv.policies import run_directories
from raenv.policies.agents import bind_agent
from raenv.policies.export import formats
from raenv.policies.export.description import describe_inputs, describe_outputs
from raenv.policies.export.graph import PolicyGraph
from raenv.policies.policy import Context
from raenv_agents import exporting, training
from raenv_agents.pretrained import RECIPES

SUFFIXES = (".onnx", ".pt2")
SHORT = {"seeds": 2, "slots": 10, "warmup": 2, "deadline_ms": 50}
BARRING = {"controls": "barring", "action_levels": 8}


def double_load(known):
    return 2 * known.load


# The id, the algorithm, the hyperparameters and the settings of each kind of run.
RUNS = {
    "a2c-levels": (MIMO_BS, "a2c", {}, {"action_levels": 5}),
    "ppo-features": (LEO_UE, "ppo", {}, {"features": [double_load]}),
    "sac": (LEO, "sac", {}, {"controls": ("probability", "backoff", "grants")}),
    "td3": (MIMO_BS, "td3", {}, {}),
    "dqn-ue": (CONSTELLATION, "dqn", {}, {}),
    "recurrent-ue": (
        CHANNEL,
        "recurrent-ppo",
        {"lstm_hidden_size": 4, "policy_kwargs": {"n_lstm_layers": 2}},
        {},
    ),
}
# These share their operators with a run above, so only their torch modules are compared.
VARIANTS = {
    "dqn-station": (LEO, "dqn", {}, BARRING),
    "ppo-one-level": (LEO, "ppo", {}, BARRING),
    "ppo-sde": (LEO, "ppo", {"use_sde": True, "policy_kwargs": {"squash_output": True}}, {}),
    "sac-sde": (LEO, "sac", {"use_sde": True}, {}),
    "recurrent-station": (LEO, "recurrent-ppo", {"lstm_hidden_size": 4}, {}),
}

RUN_WITHOUT_RAENV = """
import json, sys
from pathlib import Path

for name in ("raenv", "raenv_agents", "stable_baselines3", "sb3_contrib", "gymnasium"):
    sys.modules[name] = None  # importing it raises
import numpy as np, onnxruntime, torch

for path in map(Path, sys.argv[1:]):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        description = json.loads(session.get_modelmeta().custom_metadata_map["raenv.json"])
        assert {tensor.shape[0] for tensor in session.get_inputs()} == {"batch"}
        names = list(description["outputs"])
        run = lambda *arrays: session.run(names, dict(zip(description["inputs"], arrays)))
    else:
        files = {"raenv.json": ""}
        module = torch.export.load(path, extra_files=files).module()
        description = json.loads(files["raenv.json"])
        run = lambda *arrays: [tensor.numpy() for tensor in module(*map(torch.tensor, arrays))]
    expected = np.load(path.with_suffix(".npz"))
    for row_count in (1, 33):
        state = np.zeros((row_count, description["state_size"]), np.float32)
        for step, observations in enumerate(expected["observation"][:, :row_count]):
            inputs = (observations, state)[: len(description["inputs"])]
            outputs = dict(zip(description["outputs"], run(*inputs), strict=True))
            state = outputs.pop("next_state", state)
            assert {*outputs, "observation"} == {*expected}, path
            for name, values in outputs.items():
                np.testing.assert_allclose(
                    values, expected[name][step, :row_count], atol=2e-5, err_msg=f"{path} {name}"
                )
    print(path.name)
"""


def create_random_run(directory, env_id, algorithm, hyperparameters, settings):
    """Save a run with random weights, which vary its actions more than a short training does."""
    task = make_task(env_id, settings)
    small = {"steps": 1, "n_envs": 2, "net_arch": [8]}
    small |= {"buffer_size": 8} if algorithm in ("sac", "td3", "dqn") else {}
    training.create_run(task, directory, algorithm, 0, small | hyperparameters)
    run = run_directories.SavedRun(directory)
    run_directories.save_metadata(directory, run.metadata | {"timesteps": 1})
    network = run_directories.SavedRun(directory).policy(task).network
    generator = torch.Generator().manual_seed(0)
    for weights in network.parameters():
        weights.data.normal_(std=0.4, generator=generator)
    run_directories.save_weights(directory, network)
    return directory, env_id, settings


def compute_expected_outputs(source, env_id, settings):
    """Return 3 steps of 33 observations, and what the source policy returns for them."""
    task = make_task(env_id, settings)
    space = make_observation_space(task)
    shape = (3, 33, len(task.bounds))
    observations = np.random.default_rng(1).uniform(
        space.low.clip(-2), space.high.clip(0, 2), shape
    )
    observations = observations.astype(np.float32)

    def run_policy(deterministic):
        policy, _ = bind_agent(source, "source", task, deterministic)
        context, outputs = Context([np.random.default_rng(0)]), []
        for step, batch in enumerate(observations):
            context.episode_start = np.full(len(batch), step == 0)
            outputs.append(policy.decide(batch, context))
        return np.array(outputs)

    greedy = run_policy(True)
    if task.ues_decide:
        outputs = {"action": greedy.argmax(axis=2), "probabilities": run_policy(None)}
    else:
        outputs = {"action": greedy} | task.actions.decode(greedy)
    return {"observation": observations} | outputs


def list_stored_runs():
    """Return each released and pretrained run as a source, an id and settings."""
    runs = {
        f"format-1-{name}": (make_format_1.HERE / name, env_id, settings | hooks)
        for name, (env_id, _, _, settings, hooks) in make_format_1.RUNS.items()
    }
    for name, (env_id, _, _, settings) in make_0_2_0.RUNS.items():
        used_settings = {key: value for key, value in settings.items() if key != "snr_db"}
        runs[f"0.2.0-{name}"] = make_0_2_0.HERE / name, env_id, used_settings
    for name, (env_id, _, settings) in make_0_3_0.RUNS.items():
        runs[f"0.3.0-{name}"] = make_0_3_0.DIRECTORY / name, env_id, settings
    for name in RECIPES:
        is_id = name in raenv.TASKS
        env_id = name if is_id else raenv.SCENARIOS[name][0]
        runs[name] = "pretrained", env_id, {} if is_id else {"scenario": name}
    return runs


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The kinds of policy that are written to files."""
    directory, stored = tmp_path_factory.mktemp("runs"), list_stored_runs()
    sources = {name: create_random_run(directory / name, *run) for name, run in RUNS.items()}
    sources |= {name: stored[name] for name in ("0.2.0-four-pools", "leo-beams")}
    env = VecNormalize.load(make_0_2_0.HERE / "normalized.pkl", make_0_2_0.unscaled())
    sources["normalized"] = PPO.load(make_0_2_0.HERE / "normalized.zip", env=env), LEO, {}
    sources["stacked"] = PPO.load(make_0_2_0.HERE / "stacked.zip"), LEO, {}
    return sources


@pytest.fixture(scope="module")
def exported(sources, tmp_path_factory):
    """The file of each of `sources`, by name and suffix."""
    directory = tmp_path_factory.mktemp("exported")
    logging.disable(logging.DEBUG)  # with pytest's handlers, torch would log every graph
    paths = {
        (name, suffix): raenv.export_policy(source, env_id, directory / (name + suffix), **settings)
        for name, (source, env_id, settings) in sources.items()
        for suffix in SUFFIXES
    }
    logging.disable(logging.NOTSET)
    return paths


@pytest.mark.slow
def test_exported_files_match_their_sources_without_raenv(sources, exported, python):
    for name, source in sources.items():
        np.savez(exported[name, ".onnx"].with_suffix(".npz"), **compute_expected_outputs(*source))
    process = python("-c", RUN_WITHOUT_RAENV, *exported.values())
    assert process.stdout.split() == [path.name for path in exported.values()]


@pytest.mark.slow
def test_graphs_of_stored_runs_and_variants_match_their_sources(tmp_path):
    variants = {name: create_random_run(tmp_path / name, *run) for name, run in VARIANTS.items()}
    for name, (source, env_id, settings) in (list_stored_runs() | variants).items():
        expected = compute_expected_outputs(source, env_id, settings)
        task = make_task(env_id, settings)
        graph = PolicyGraph(bind_agent(source, name, task, None)[0])
        state = torch.zeros(33, graph.state_size)
        for step, observations in enumerate(expected.pop("observation")):
            tensors = graph(torch.tensor(observations), state)
            outputs = dict(zip(describe_outputs(task, graph.state_size), tensors, strict=True))
            state = outputs.pop("next_state", state)
            assert outputs.keys() == expected.keys()
            for key, values in outputs.items():
                assert values.numpy() == pytest.approx(expected[key][step], abs=2e-5), (name, key)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ppo-features", {"arrivals": 3}),
        ("ppo-features", {"arrivals": 3, "deterministic": True}),
        ("dqn-ue", {"arrivals": 3, "background": 1}),
        ("recurrent-ue", {"nodes": 4}),
        ("stacked", {"arrivals": 3}),
        ("normalized", {"arrivals": 3}),
        ("td3", {"inactive_ues": 2000}),
    ],
)
def test_compare_gives_the_row_of_the_source(name, options, sources, exported):
    source, env_id, settings = sources[name]
    agents = [source, *(exported[name, suffix] for suffix in SUFFIXES)]
    table = raenv.compare(env_id, agents, **settings, **options, **SHORT).drop(columns="agent")
    for index in (1, 2):
        pd.testing.assert_series_equal(table.iloc[index], table.iloc[0], check_names=False)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_exported_file_is_checked_against_the_task(suffix, exported):
    path = exported["td3", suffix]
    with pytest.raises(raenv.UsageError, match=f"trained on {MIMO_BS}, not {LEO}"):
        raenv.compare(LEO, path)
    with pytest.raises(raenv.UsageError, match=r"action_levels=None.*action_levels=4"):
        raenv.compare(MIMO_BS, path, action_levels=4)
    with pytest.raises(raenv.UsageError, match=r"ranges \[\(0, 9\), \(0, 4\)\].*\(0, 2\)"):
        raenv.compare(MIMO_BS, exported["a2c-levels", suffix], action_levels=5, max_attempts=3)
    with pytest.raises(raenv.UsageError, match="deterministic=False needs a distribution"):
        raenv.compare(MIMO_BS, path, deterministic=False)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_exported_agent_can_be_pickled_and_resets_its_state(suffix, exported):
    path, env = exported["stacked", suffix], gym.make(LEO)
    task = env.unwrapped.task
    agent = pickle.loads(pickle.dumps(bind_agent(path, "stacked", task, None)[0]))
    observations = np.full((2, len(task.bounds)), 0.3)
    first, state = agent.predict(observations)
    second, _ = agent.predict(observations, state, np.array([True, False]))
    assert second[0] == pytest.approx(first[0])
    assert second[1] != pytest.approx(first[1])
    assert str(Path(raenv.__file__).parent).encode() not in path.read_bytes()


@pytest.mark.slow
def test_export_command_uses_the_settings_of_the_run(cli, sources):
    output = cli("export", LEO, "--agent", sources["sac"][0], "--out", "sac.pt2")
    assert "sac.pt2" in output
    description = formats.FORMATS[".pt2"].read_description(Path("sac.pt2").read_bytes())
    assert list(description["outputs"]) == ["action", "probability", "backoff_ms", "grants"]
    assert description["outputs"]["backoff_ms"] == [{"name": "backoff_ms", "unit": "ms"}]
    assert description["inputs"]["observation"][-2] == {
        "name": "recent_load",
        "unit": "UEs per preamble",
        "low": 0,
        "high": 6,
    }


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [(env_id, {}) for env_id in raenv.TASKS]
    + [(LEO, {"scenario": name}) for name in ("leo-pass", "leo-classes", "leo-beams", "leo-burst")]
    + [(CHANNEL, {"scenario": "channel-events"}), (LEO_UE, {"features": [double_load]})],
)
def test_every_builtin_column_has_a_unit(env_id, settings):
    task = make_task(env_id, settings)
    tensors = describe_inputs(task, False) | describe_outputs(task, False)
    unknown = [c["name"] for columns in tensors.values() for c in columns if c["unit"] is None]
    assert unknown == list(task.settings.features)


class NegatedPolicy(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return 0.5 - super()._predict(observation, deterministic)


def create_wrapped_model():
    env = gym.wrappers.TransformObservation(gym.make(LEO), np.tanh, None)
    return PPO("MlpPolicy", env)


@pytest.mark.parametrize(
    ("create_agent", "message"),
    [
        (lambda: "best-constant", "not a Stable-Baselines3 network"),
        (lambda: np.sin, "not a Stable-Baselines3 network"),
        (create_wrapped_model, "behind TransformObservation, whose Python code"),
        (lambda: PPO(NegatedPolicy, gym.make(LEO)), "NegatedPolicy computes its actions"),
        (lambda: ["pretrained", "pretrained"], "2 policies; expected 1"),
        (lambda: raenv.Agent("pretrained", station="p-star"), "2 policies; expected 1"),
    ],
)
def test_unexportable_agent_gets_the_reason(create_agent, message, tmp_path):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.export_policy(create_agent(), LEO, tmp_path / "policy.pt2")
    assert not list(tmp_path.iterdir())


def test_failed_write_keeps_the_existing_file(tmp_path, monkeypatch):
    def write_partially(program, description, path):
        path.write_text("partial")
        raise OSError("No space left on device")

    monkeypatch.setattr(exporting, "_trace_graph", lambda *_: None)
    monkeypatch.setattr(formats.FORMATS[".pt2"], "save_program", write_partially)
    (path := tmp_path / "policy.pt2").write_text("earlier")
    with pytest.raises(OSError, match="No space"):
        raenv.export_policy("pretrained", LEO, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_unknown_suffix_is_rejected(tmp_path):
    with pytest.raises(raenv.UsageError, match=r"policy\.pt' must .* \.onnx or \.pt2"):
        raenv.export_policy("pretrained", LEO, tmp_path / "policy.pt")


def test_missing_onnx_extra_is_named(tmp_path, monkeypatch):
    for name in ("onnxscript", "onnxruntime"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(raenv.UsageError, match=r"onnxscript.*pip install '\.\[onnx\]'"):
        raenv.export_policy("pretrained", LEO, tmp_path / "policy.onnx")
    with pytest.raises(raenv.UsageError, match=r"onnxruntime.*pip install '\.\[onnx\]'"):
        raenv.compare(LEO, tmp_path / "policy.onnx")


def test_foreign_and_newer_files_are_rejected_before_unpickling(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.export, "load", lambda *_: pytest.fail("the file was unpickled"))
    with zipfile.ZipFile(path := tmp_path / "policy.pt2", "w") as archive:
        archive.writestr("archive/data.pkl", "")
    with pytest.raises(raenv.UsageError, match=r"export_policy.*can run pickled code"):
        raenv.compare(LEO, path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("archive/extra/raenv.json", json.dumps({"format": 99}))
    with pytest.raises(raenv.UsageError, match="newer raenv, in format 99"):
        raenv.compare(LEO, path)
    (path := tmp_path / "policy.onnx").write_text("damaged")
    with pytest.raises(raenv.UsageError, match=r"policy\.onnx cannot be loaded"):
        raenv.compare(LEO, path)
