"""Settings that change between episodes, in every adapter."""

import copy
import pickle

import gymnasium as gym
import minari
import numpy as np
import pytest
from helpers import (
    ACCESS_UE_IDS,
    CHANNEL,
    IDS,
    IOT_UE,
    LEO,
    MIMO,
    make_load_settings,
    record_random_trace,
)
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

import raenv
from raenv.core.lookup import load_system
from raenv.envs.wrapper_chain import get_base_envs

FIXED = {"traffic": "fixed", "episode_slots": 3}


def get_arrival_counts(env):
    return [env.unwrapped.counts(env_index)["arrived"] for env_index in range(env.num_envs)]


@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.parametrize("way", ["options", "set_wrapper_attr", "attribute", "on the wrapper"])
def test_changed_environment_matches_new_environment(env_id, way):
    env, changes = gym.make(env_id), make_load_settings(env_id, 1.5) | {"max_attempts": 3}
    expected = record_random_trace(gym.make(env_id), 60, seed=0)
    env.reset(seed=0)
    for name, value in changes.items():
        if way == "set_wrapper_attr":
            env.set_wrapper_attr(name, value)
        elif way != "options":
            setattr(env.unwrapped if way == "attribute" else env, name, value)
    np.testing.assert_array_equal(
        record_random_trace(env, 60, False), expected[env.observation_space.shape[0] :]
    )
    env.reset(options=changes if way == "options" else None)
    assert env.get_wrapper_attr("max_attempts") == env.unwrapped.settings.max_attempts == 3
    np.testing.assert_array_equal(
        record_random_trace(env, 300, 4), record_random_trace(gym.make(env_id, **changes), 300, 4)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arivals": 3}, "Did you mean 'arrivals'"),
        ({"arrivals": -1}, "arrivals=-1"),
        ({"max_multiplicity": 3, "detector": "ideal"}, "would change the observation"),
        ({"controls": "grants"}, "controls=grants would change"),
    ],
)
def test_rejected_change_leaves_environment_unchanged(changes, message):
    env = gym.make(LEO)
    env.reset()
    with pytest.raises(raenv.UsageError, match=message):
        env.reset(options=changes)
    if len(changes) == 1:
        ((name, value),) = changes.items()
        for change in (
            env.set_wrapper_attr,
            gym.make_vec(LEO, 2).set_attr,
            raenv.make_sb3_env(LEO, 2).set_attr,
        ):
            with pytest.raises(raenv.UsageError, match=message):
                change(name, value)
    np.testing.assert_array_equal(
        record_random_trace(env, 20, 0), record_random_trace(gym.make(LEO), 20, 0)
    )


def test_setting_made_unused_by_change_is_dropped():
    env = gym.make(LEO, arrivals=5)
    env.reset(options={"traffic": "burst", "burst_ues": 7, "burst_ms": 1})
    assert env.unwrapped.counts()["arrived"] == 7


def test_wrapper_attribute_is_not_treated_as_setting():
    class Counting(gym.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.arrivals = 0

    env = Counting(gym.make(LEO))
    env.reset()
    assert (env.arrivals, env.unwrapped.settings.arrivals) == (0, 40)


def test_set_attr_passes_through_custom_wrapper():
    class CustomWrapper(gym.Wrapper):
        def get_arrivals(self):
            return self.unwrapped.settings.arrivals

    env = make_vec_env(LEO, 2, wrapper_class=CustomWrapper)
    env.set_attr("arrivals", 60, indices=1)
    env.reset()
    assert env.env_method("get_arrivals") == [40, 60]


@pytest.mark.slow
@given(
    env_id=st.sampled_from(IDS),
    changes=st.lists(st.lists(st.sampled_from([1, 4, 10]), min_size=3, max_size=3), max_size=4),
)
def test_batch_with_changed_settings_matches_single_environments(env_id, changes):
    native, sync_env = (gym.make_vec(env_id, 3, mode, **FIXED) for mode in (None, "sync"))
    np.testing.assert_equal(native.reset(seed=1), sync_env.reset(seed=1))
    for limits in changes:
        for env in (native, sync_env):
            env.set_attr("max_attempts", limits)
            assert list(env.get_attr("max_attempts")) == limits
        native = pickle.loads(pickle.dumps(native))
        steps = 3 if env_id == LEO else 70
        np.testing.assert_array_equal(
            record_random_trace(native, steps, False), record_random_trace(sync_env, steps, False)
        )
    admitted = [env.unwrapped.totals().sums["successes"] for env in sync_env.envs]
    assert native.totals().sums["successes"] == sum(admitted)


def test_invalid_action_leaves_split_batch_unchanged():
    env = gym.make_vec(MIMO, 2)
    env.set_attr("pilots", [3, 4])
    env.reset(seed=0)
    env_copy = copy.deepcopy(env)
    with pytest.raises(raenv.UsageError, match="0 or 1"):
        env.step(np.array([1, 2]))
    np.testing.assert_array_equal(
        record_random_trace(env, 50, False), record_random_trace(env_copy, 50, False)
    )


@pytest.mark.parametrize("mask", [[0, 0, 0, 1], np.array([False, False, False, True])])
def test_reset_options_apply_only_to_masked_environments(mask):
    env = gym.make_vec(LEO, 4, traffic="fixed")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    env.reset(options={"reset_mask": mask, "arrivals": 60})
    assert get_arrival_counts(env) == [80, 80, 80, 60]
    with pytest.raises(raenv.UsageError, match="reset_mask"):
        env.reset(options={"reset_mask": [0, 3]})


def test_sb3_indices_and_options_select_environments():
    env = VecNormalize(raenv.make_sb3_env(LEO, 4, seed=0, **FIXED))
    env.set_options([{}, {}, {}, {"arrivals": 7}])
    env.reset()
    env.set_attr("arrivals", 60, indices=1)
    env.env_method("set_wrapper_attr", "arrivals", 9, indices=[2])
    assert (env.get_attr("arrivals"), get_arrival_counts(env)) == ([40, 60, 9, 7], [40, 40, 40, 7])
    for _ in range(4):
        env.step(np.ones((4, 6)))
    assert get_arrival_counts(env) == [80, 120, 18, 14]
    env.env_method("reset", indices=[0])
    assert [counts["arrived"] for counts in env.env_method("counts", indices=[0, 1])] == [40, 120]
    with pytest.raises(raenv.UsageError, match="whole batch"):
        env.set_attr("render_mode", "ansi", indices=0)


@pytest.mark.parametrize("kind", [None, SubprocVecEnv])
def test_sb3_vec_envs_apply_set_attr(kind):
    env = make_vec_env(f"raenv:{LEO}", 2, env_kwargs=FIXED, vec_env_cls=kind)
    env.set_attr("arrivals", 60, indices=1)
    env.reset()
    assert [counts["arrived"] for counts in env.env_method("counts")] == [40, 60]
    assert env.get_attr("arrivals") == [40, 60]
    env.close()


@pytest.mark.parametrize("env_id", ACCESS_UE_IDS)
@pytest.mark.parametrize("make", [raenv.parallel_env, raenv.aec_env])
def test_pettingzoo_applies_changed_settings(env_id, make):
    is_iot = env_id == IOT_UE
    env = make(env_id, traffic="fixed", max_ues=100, **{"orbits": None} if is_iot else {})
    env.reset(options={"arrivals": 7} if is_iot else make_load_settings(env_id, 0.5))
    counts = env.unwrapped.counts()
    assert counts.get("arrived_choosing", counts["arrived"]) == {MIMO: 5, IOT_UE: 7}.get(env_id, 20)
    env.max_attempts = 2
    env.reset()
    assert env.unwrapped.settings.max_attempts == 2
    with pytest.raises(raenv.UsageError, match="or the agents"):
        env.reset(options={"max_ues": 5})
    with pytest.raises(raenv.UsageError, match="max_cycles=-1"):
        make(env_id, max_ues=5, max_cycles=-1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("env_id", IDS)
def test_minari_records_infos(env_id, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make(env_id, episode_slots=3), record_infos=True)
    env.reset(seed=0)
    while not env.step(env.action_space.sample())[3]:
        pass
    (episode,) = env.create_dataset("raenv/test-v0").iterate_episodes()
    successes = episode.infos["delivered" if env_id == CHANNEL else "admitted"]
    assert successes.sum() == env.unwrapped.counts()["admitted"]


URGENT = "ue_classes.urgent.arrivals"
CLASSES = {"ue_classes": {"urgent": {"arrivals": 3}, "rest": {"arrivals": 5}}, **FIXED}


@pytest.mark.parametrize("way", ["set_wrapper_attr", "on the wrapper", "on the bare environment"])
def test_dotted_setting_is_applied(way):
    env = gym.make(LEO, **CLASSES)
    assert env.get_wrapper_attr(URGENT) == 3
    if way == "set_wrapper_attr":
        assert env.set_wrapper_attr(URGENT, 12)
    else:
        setattr(env if way == "on the wrapper" else env.unwrapped, URGENT, 12)
    assert env.get_wrapper_attr(URGENT) == 12
    env.reset()
    assert env.unwrapped.counts()["arrived_urgent"] == env.get_wrapper_attr(URGENT) == 12


@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make_vec(LEO, 2, **CLASSES),
        lambda: gym.make_vec(LEO, 2, "sync", **CLASSES),
        lambda: raenv.batched_env(LEO, 2, max_ues=200, **CLASSES),
        lambda: VecNormalize(raenv.make_sb3_env(LEO, 2, **CLASSES)),
        lambda: make_vec_env(LEO, 2, env_kwargs=CLASSES),
    ],
)
def test_dotted_setting_is_applied_in_batches(make):
    env = make()
    env.set_attr(URGENT, 12)
    assert list(env.get_attr(URGENT)) == [12, 12]
    env.reset()
    assert list(env.get_attr(URGENT)) == [12, 12]
    assert [base_env.counts()["arrived_urgent"] for base_env in get_base_envs(env)] in (
        [12],
        [12, 12],
    )


def test_class_exposes_inherited_settings_and_rejects_unknown_ones():
    env = gym.make(LEO, max_attempts=4, **CLASSES)
    keys = "max_attempts", "weight", "preambles"
    assert [env.get_wrapper_attr(f"ue_classes.rest.{key}") for key in keys] == [4, 1, None]
    assert env.has_wrapper_attr(URGENT)
    assert not env.has_wrapper_attr("ue_classes.other.weight")
    assert not raenv.make_sb3_env(LEO, **CLASSES).has_attr("ue_classes.rest.colour")
    with pytest.raises(raenv.UsageError, match="arrivals"):
        env.set_wrapper_attr("ue_classes.urgent.arivals", 12)


def test_ue_classes_are_read_only():
    env = gym.make(LEO, **CLASSES).unwrapped
    with pytest.raises(raenv.UsageError, match="read-only"):
        env.ue_classes["urgent"]["arrivals"] = 12
    with pytest.raises(raenv.UsageError, match="read-only"):
        env.ue_classes.pop("urgent")
    assert env.settings.ue_classes["urgent"]["arrivals"] == 3


def register_with_terminals(env_id):
    system = load_system(env_id)

    class Settings(system.settings_class):
        terminals: int = 3
        colour: int = 1

    class CustomSubclass(system):
        settings_class = Settings

    raenv.register("Terminals-v0", CustomSubclass)


@pytest.mark.filterwarnings("ignore:.*Overriding")
def test_custom_setting_is_exposed_only_by_its_system():
    register_with_terminals(LEO)
    custom_env = gym.make("Terminals-v0").unwrapped
    custom_env.terminals = 5
    assert (custom_env.terminals, custom_env.settings.terminals, custom_env.colour) == (5, 3, 1)

    env = raenv.parallel_env(MIMO, max_ues=7)
    assert env.terminals == len(env.reset(seed=0)[0]) == 7
    assert not hasattr(env, "colour")
    assert not hasattr(env, "preambles")


@pytest.mark.filterwarnings("ignore:.*Overriding")
def test_setting_may_share_name_with_adapter_attribute():
    register_with_terminals(MIMO)
    env = raenv.batched_env("Terminals-v0", 2, max_ues=7)
    env.set_attr("terminals", 5)
    env.reset(seed=0)
    assert (env.terminals, env.settings.terminals, env.get_attr("terminals")) == (7, 5, (5, 5))
