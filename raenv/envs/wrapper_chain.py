"""Inspection of the wrappers between a model and its environment, from either end."""

import inspect
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

# An environment, vector environment or wrapper of one of `_LIBRARIES`. They share no base class.
type AnyEnv = Any

# Classes are identified by package and name, so that no unused library is imported.
_LIBRARIES = {"gymnasium", "stable_baselines3", "sb3_contrib", "pettingzoo", "supersuit"}
_INNER_ENV_ATTRIBUTES = ("venv", "par_env", "aec_env", "env", "envs", "vec_envs")
_BASE_CLASSES = {"Wrapper", "VectorWrapper", "VecEnvWrapper", "BaseWrapper", "BaseParallelWrapper"}
_PASS_THROUGH_CLASSES = {
    *("Monitor", "OrderEnforcing", "PassiveEnvChecker", "TimeLimit", "Autoreset"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
    *("RewardWrapper", "VectorRewardWrapper", "NormalizeReward", "DictInfoToList"),
    *("VecMonitor", "VecCheckNan", "VecVideoRecorder", "SB3VecEnvWrapper"),
    *("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "black_death_par", "aec_reward_lambda"),
}
_TRANSFORMING_CLASSES = {
    *("ObservationWrapper", "ActionWrapper", "VectorObservationWrapper", "VectorActionWrapper"),
    *("VecNormalize", "VecFrameStack", "RepeatAction", "MaxAndSkipObservation"),
    *("aec_observation_lambda", "aec_action_lambda", "shared_wrapper_aec", "shared_wrapper_parr"),
}


class Callers(NamedTuple):
    wrappers: list[AnyEnv]  # innermost first
    model: BaseAlgorithm | None


def find_callers(env: AnyEnv) -> Callers:
    """Return the wrappers of `env` and the Stable-Baselines3 model that are on the call stack.

    No library gives an environment a reference to either. This runs only when an episode starts.
    """
    chain, frame = [env], inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self")
        if caller is not None:
            if "BaseAlgorithm" in get_library_bases(caller):
                return Callers(chain[1:], caller)
            if _is_wrapper_of(caller, chain[-1]):
                chain.append(caller)
        frame = frame.f_back
    return Callers(chain[1:], None)


def _is_wrapper_of(outer: object, inner: AnyEnv) -> bool:
    return hasattr(type(outer), "unwrapped") and any(
        vars(outer).get(name) is inner for name in ("env", "venv")
    )


def get_library_name(cls: type) -> str:
    """Return the name of a class that an RL library defines, and "" for any other class."""
    return cls.__name__ if cls.__module__.partition(".")[0] in _LIBRARIES else ""


def get_library_bases(value: object) -> set[str]:
    """Return the names of the RL libraries' classes that `value` is an instance of."""
    return set(map(get_library_name, type(value).__mro__))


def get_declared_attributes(cls: type) -> set[str]:
    """Return the names that `cls` defines, or that its methods assign to `self`."""
    assigned_names = (vars(base).get("__static_attributes__", ()) for base in cls.__mro__)
    return set(dir(cls)).union(*assigned_names)


def get_inner_envs(env: AnyEnv) -> list[AnyEnv]:
    """Return the environments that `env` wraps directly, excluding those in other processes."""
    attributes = getattr(env, "__dict__", {})
    inner: AnyEnv = next(
        (attributes[name] for name in _INNER_ENV_ATTRIBUTES if name in attributes), []
    )
    return list(inner) if isinstance(inner, list | tuple) else [inner]


def get_chain(env: AnyEnv) -> list[AnyEnv]:
    """Return the first base environment in `env`, and then its wrappers up to `env` itself."""
    inner_envs = get_inner_envs(env)
    return [*get_chain(inner_envs[0]), env] if inner_envs else [env]


def get_base_envs(env: AnyEnv) -> list[AnyEnv]:
    """Return all unwrapped environments inside `env`."""
    return [base_env for inner in get_inner_envs(env) for base_env in get_base_envs(inner)] or [env]


def may_transform(env: AnyEnv) -> bool:
    """Return whether `env` is a wrapper that may change observations or actions."""
    bases = get_library_bases(env)
    if "VecNormalize" in bases:
        return bool(env.norm_obs)
    if not bases & _BASE_CLASSES or get_library_name(type(env)) in _PASS_THROUGH_CLASSES:
        return False
    step_class = next(cls for cls in type(env).__mro__ if "step" in vars(cls))
    return get_library_name(step_class) not in ("RewardWrapper", "VectorRewardWrapper", "Monitor")


def is_transforming(wrapper: AnyEnv) -> bool:
    """Return whether the class or the spaces of `wrapper` prove that it changes them."""
    inner = get_inner_envs(wrapper)[0]
    return bool(get_library_bases(wrapper) & _TRANSFORMING_CLASSES) or any(
        not callable(space := getattr(wrapper, name)) and space != getattr(inner, name)
        for name in ("observation_space", "action_space")
    )
