"""`decode_action` is the inverse of `encode_action`."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, LEO_UE, MIMO_BS
from hypothesis import given
from hypothesis import strategies as st

import raenv
from raenv.core.lookup import make_task
from raenv.envs.view import TaskAttributes
from raenv.station.controls import Controls

LEO_CONTROLS = ("probability", "backoff", "grants", "barring", "partition")
MIMO_CONTROLS = ("attempts", "threshold", "retry", "barring", "partition")
LEO_POOLS = {"a": {"preambles": 10}, "b": {"preambles": 20}, "c": {}}
MIMO_POOLS = {"a": {"pilots": 2}, "b": {"pilots": 3}, "c": {}}
STATION_IDS = [name for name in raenv.TASKS if not raenv.TASKS.load(name).ues_decide]
CASES = {env_id: (env_id, {}) for env_id in STATION_IDS} | {
    "leo-pools": (LEO, {"controls": LEO_CONTROLS, "ue_classes": LEO_POOLS}),
    "leo-levels": (LEO, {"controls": LEO_CONTROLS, "ue_classes": LEO_POOLS, "action_levels": 7}),
    "one-level": (LEO, {"controls": "barring", "action_levels": 16}),
    "beams": (LEO, {"scenario": "leo-beams"}),
    "two-step": (LEO, {"controls": "two_step", "two_step_preambles": 20}),
    "mimo-pools": (MIMO_BS, {"controls": MIMO_CONTROLS, "ue_classes": MIMO_POOLS}),
    "station-with-ues": (LEO_UE, {"station": True, "controls": ("probability", "backoff")}),
}


@functools.cache
def create_view(name):
    view = TaskAttributes()
    view.task = make_task(*CASES[name])
    return view


def draw_values(data, controls: Controls):
    """Draw physical values that the action space represents exactly."""
    values = {}
    for name, control in controls.selected.items():
        count, elements = len(control.values), st.floats(0, 1)
        if name == "partition":
            ends = st.sets(st.sampled_from(control.allowed), min_size=count, max_size=count)
            values[name] = np.diff(sorted(data.draw(ends)), prepend=0)
            continue
        if len(control.allowed):
            elements = st.sampled_from(control.allowed)
        elif controls.sizes:
            elements = st.sampled_from(np.linspace(0, 1, controls.sizes[controls.columns[name]][0]))
        values[control.keyword] = data.draw(st.lists(elements, min_size=count, max_size=count))
    return values


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
def test_decode_inverts_encode(name, data):
    view = create_view(name)
    values = draw_values(data, view.task.host.actions)
    action = view.encode_action(**values)
    decoded = view.decode_action(action)
    assert decoded == {key: pytest.approx(value, abs=1e-6) for key, value in values.items()}
    assert view.encode_action(**decoded) == pytest.approx(action, abs=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_any_batch_of_actions_decodes_to_valid_values(name):
    view, rng = create_view(name), np.random.default_rng(0)
    actions = view.task.host.actions.create_uniform_outputs(8, lambda *shape: rng.random(shape))
    actions = actions if view.task.host.actions.sizes else 1.5 * actions
    batch = view.decode_action(actions)
    for index in range(len(actions)):
        values = {key: rows[index] for key, rows in batch.items()}
        decoded = view.decode_action(view.encode_action(**values))
        assert decoded == {key: pytest.approx(value, abs=1e-6) for key, value in values.items()}


def test_decoded_partition_is_the_one_that_the_slot_applies():
    env = gym.make(MIMO_BS, controls="partition", ue_classes=MIMO_POOLS, inactive_ues=100).unwrapped
    env.reset(seed=0)
    shares = [index for index, name in enumerate(env.observation_names) if "pool_share" in name]
    for action in ([1, 1], [0.4, 0.9], [0, 0], [-1, 0.3]):
        observation = env.step(np.array(action, np.float32))[0]
        sizes = observation[shares[:-1]] * env.settings.pilots
        assert env.decode_action(action)["partition"] == pytest.approx(sizes)


def test_sb3_env_method_decodes_for_each_environment():
    decoded = raenv.make_sb3_env(MIMO_BS, 2).env_method("decode_action", [1, 0])
    assert decoded == [{"attempts": [10], "threshold": [0.5]}] * 2


@pytest.mark.parametrize(
    ("name", "action", "message"),
    [
        (LEO, [0, 0], r"shape \(2,\); expected numbers of shape \(6,\)"),
        (LEO, 0, r"shape \(\); expected"),
        (LEO, [np.nan] * 6, "not NaN"),
        ("one-level", 16, "integers from 0 to"),
        ("one-level", "a", "expected numbers"),
    ],
)
def test_invalid_action_is_rejected(name, action, message):
    with pytest.raises(raenv.UsageError, match=message):
        create_view(name).decode_action(action)


def test_ue_id_has_no_controls_to_decode():
    with pytest.raises(raenv.UsageError, match="no controls, so it cannot decode action=1"):
        gym.make(LEO_UE).unwrapped.decode_action(1)
