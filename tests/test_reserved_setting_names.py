"""`register` rejects a setting that a function would take for its own argument."""

import inspect
from annotationlib import Format

import gymnasium as gym
import pydantic
import pytest

import raenv
from raenv.envs.multi_agent import RandomAccessParallelEnv
from raenv.envs.single import RandomAccessEnv
from raenv.envs.vector import RandomAccessVectorEnv
from raenv.leo.systems import LeoRach
from raenv_agents.training import train

FUNCTIONS = [
    *(gym.make, gym.make_vec, raenv.make_sb3_env, raenv.batched_env, raenv.check, raenv.Agent),
    *(RandomAccessEnv, RandomAccessVectorEnv, RandomAccessParallelEnv),
    *(raenv.compare, raenv.records, raenv.capacity, train),
]
KEYWORDS = {
    name
    for function in FUNCTIONS
    for name, parameter in inspect.signature(
        function, annotation_format=Format.STRING
    ).parameters.items()
    if parameter.kind is not parameter.VAR_KEYWORD
}


@pytest.mark.parametrize("name", sorted(KEYWORDS))
def test_register_rejects_setting_named_like_keyword(name):
    settings_class = pydantic.create_model("Settings", __base__=raenv.Settings, **{name: (int, 3)})
    system = type("Framed", (LeoRach,), {"settings_class": settings_class})
    with pytest.raises(raenv.UsageError, match=f"setting named '{name}'"):
        raenv.register("Framed-v0", system)
    assert "Framed-v0" not in raenv.TASKS


def test_builtin_settings_use_no_keyword():
    for env_id in raenv.TASKS:
        assert KEYWORDS.isdisjoint(raenv.TASKS.load(env_id).settings_class.model_fields)
