"""A task's actions have the class of its decider, whichever class the system declares."""

import pytest

import raenv


def create_task(is_ue_system, actions):
    class Minimal(raenv.System):
        settings_class, ues_decide, resources = raenv.Settings, is_ue_system, 1

        def observation_bounds(self):
            return {"value": (0, 1)}

        def declare_actions(self):
            return actions

    return Minimal({})


@pytest.mark.parametrize("declared_class", [raenv.Actions, raenv.UeChoices])
@pytest.mark.parametrize(
    ("is_ue_system", "expected_class"), [(False, raenv.Actions), (True, raenv.UeChoices)]
)
def test_discrete_actions_convert_to_decider_class(declared_class, is_ue_system, expected_class):
    actions = create_task(is_ue_system, declared_class(3)).actions
    assert (type(actions), actions.sizes) == (expected_class, (3,))


@pytest.mark.parametrize("actions", [raenv.Actions(values=2), raenv.Actions(5, 3)])
def test_ue_system_rejects_vector_actions(actions):
    with pytest.raises(raenv.UsageError, match="UeChoices"):
        create_task(True, actions)
