"""Recovery of a model's training task and wrappers, from its metadata and its environment."""

from typing import Any, NamedTuple

import gymnasium
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from raenv.core.system import System
from raenv.envs import workers, wrapper_chain
from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.training_metadata import (
    TrainingMetadata,
    WrapperMetadata,
    describe_task,
    get_metadata,
    merge_metadata,
)
from raenv.envs.view import View
from raenv.envs.wrapper_chain import AnyEnv
from raenv.policies.sb3.compatibility import diff_settings
from raenv.policies.sb3.replay import ReplayedWrapper, StubEnv
from raenv.policies.sb3.wrappers import (
    FrameStackCopy,
    NormalizerCopy,
    SuperSuitLambdaCopy,
    UnsupportedWrapper,
    WrapperCopy,
)
from raenv.utils.errors import UsageError

_MISSING_STATISTICS_ERROR = (
    "Agent {name!r} was trained on normalized observations, and the statistics are lost. Pass the "
    "model, loaded with them: Algorithm.load(path, env=VecNormalize.load(statistics_path, env))."
)
_MISSING_WRAPPER_ERROR = (
    "Agent {name!r} was trained behind {wrapper}, which changes its observations or actions. "
    "Pass the model, loaded with the same wrappers: Algorithm.load(path, env=wrapped_env)."
)
_UNREACHABLE_WORKERS_ERROR = (
    "Agent {name!r} was trained in processes that cannot be asked, so its wrappers are unknown. "
    "Pass the model, loaded with an environment that has the same wrappers, if any: "
    "Algorithm.load(path, env=env)."
)
_POLICY_WITHOUT_MODEL_ERROR = (
    "Agent {name!r} has no environment, and was trained {location}. Pass the model, and not its "
    "policy."
)
_UNKNOWN_WRAPPERS_CAVEAT = "any wrappers that it was trained behind are not known"
MISSING_WRAPPER_CAVEAT = "it was trained behind {wrapper}, and ran without it"


class TrainingSetup(NamedTuple):
    """What is needed to run a network as it was trained."""

    metadata: TrainingMetadata | None = None
    wrappers: tuple[WrapperCopy, ...] = ()  # innermost first
    caveats: tuple[str, ...] = ()
    # The observation space and the action space inside the wrappers.
    base_spaces: tuple[gymnasium.Space[Any], gymnasium.Space[Any]] | None = None


def recover_setup(model: BaseAlgorithm | BasePolicy, task: System, name: str) -> TrainingSetup:
    """Return the training setup of the agent `name`, or raise if a required wrapper is missing."""
    metadata = get_metadata(model.observation_space) or get_metadata(model.action_space)
    if isinstance(model, BasePolicy):
        return _recover_from_policy(model, metadata, task, name)
    env_setup = TrainingSetup() if model.env is None else _inspect_env(model.env)
    if not model.num_timesteps and env_setup.metadata:
        return env_setup
    if model.num_timesteps and any(each.has_initial_statistics for each in env_setup.wrappers):
        raise UsageError(_MISSING_STATISTICS_ERROR.format(name=name))
    if metadata is None or "wrappers" not in metadata:
        return _recover_from_env(model, metadata, env_setup, name)
    if env_setup.metadata and _has_trained_on_current_env(model):
        # Workers record nothing, so only their current settings can be added.
        if workers.has_workers(wrapper_chain.get_chain(model.env)[0]):
            metadata = merge_metadata(metadata, env_setup.metadata)
        return env_setup._replace(metadata=metadata)
    return _recover_from_metadata(metadata, env_setup, task, name)


def _has_trained_on_current_env(model: BaseAlgorithm) -> bool:
    return model._last_obs is not None  # `load(env=...)` clears it, and `learn` sets it


def _recover_from_policy(
    policy: BasePolicy, metadata: TrainingMetadata | None, task: System, name: str
) -> TrainingSetup:
    """Handle a policy without its model, which has metadata but no environment."""
    if metadata and "wrappers" in metadata:
        for wrapper in metadata["wrappers"]:
            if wrapper["keywords"] is None:
                location = f"behind {wrapper['name']}"
                raise UsageError(_POLICY_WITHOUT_MODEL_ERROR.format(name=name, location=location))
        return _recover_from_metadata(metadata, TrainingSetup(), task, name)
    if metadata and metadata.get("in_worker"):
        location = "in worker processes"
        raise UsageError(_POLICY_WITHOUT_MODEL_ERROR.format(name=name, location=location))
    setup = TrainingSetup(metadata, caveats=(_UNKNOWN_WRAPPERS_CAVEAT,))
    return _validate_spaces(policy, setup, name)


def _recover_from_env(
    model: BaseAlgorithm, metadata: TrainingMetadata | None, env_setup: TrainingSetup, name: str
) -> TrainingSetup:
    """Handle a model with no recorded wrappers: it is untrained, or it trained in workers."""
    if not model.num_timesteps:
        return _validate_spaces(model, env_setup._replace(metadata=metadata), name)
    # In an on-policy model only `VecNormalize` sets this attribute, and it is saved with the model.
    was_normalized = not hasattr(model, "replay_buffer") and model._last_original_obs is not None
    if was_normalized and model.get_vec_normalize_env() is None:
        raise UsageError(_MISSING_STATISTICS_ERROR.format(name=name))
    if metadata is None:
        return env_setup._replace(caveats=() if env_setup.metadata else (_UNKNOWN_WRAPPERS_CAVEAT,))
    if env_setup.metadata is None:
        raise UsageError(_UNREACHABLE_WORKERS_ERROR.format(name=name))
    if _has_trained_on_current_env(model):
        metadata = merge_metadata(metadata, env_setup.metadata)
    return env_setup._replace(metadata=metadata)


def _recover_from_metadata(
    metadata: TrainingMetadata, env_setup: TrainingSetup, task: System, name: str
) -> TrainingSetup:
    """Find each recorded wrapper in `env_setup`, or rebuild it."""
    required = [wrapper for wrapper in metadata["wrappers"] if wrapper["alters"]]
    if required and not env_setup.wrappers and all(w["keywords"] is not None for w in required):
        diff_settings(metadata, task, name)  # it raises before a wrapper gets the wrong spaces
        env_setup = _rebuild_wrappers(required, task)
    available_names, caveats = [wrapper.name for wrapper in env_setup.wrappers], []
    for wrapper in metadata["wrappers"]:
        if wrapper["name"] in available_names:
            available_names.remove(wrapper["name"])
        elif not wrapper["alters"]:
            caveats.append(MISSING_WRAPPER_CAVEAT.format(wrapper=wrapper["name"]))
        elif "Normalize" in wrapper["name"]:
            raise UsageError(_MISSING_STATISTICS_ERROR.format(name=name))
        else:
            raise UsageError(_MISSING_WRAPPER_ERROR.format(name=name, wrapper=wrapper["name"]))
    return env_setup._replace(metadata=metadata, caveats=tuple(caveats))


def _validate_spaces(
    model: BaseAlgorithm | BasePolicy, setup: TrainingSetup, name: str
) -> TrainingSetup:
    """Return `setup`, unless only one space has metadata: a wrapper has replaced the other."""
    spaces = setup.base_spaces or (model.observation_space, model.action_space)
    if setup.metadata and not all(map(get_metadata, spaces)):
        raise UsageError(_MISSING_WRAPPER_ERROR.format(name=name, wrapper="a wrapper"))
    return setup


def _inspect_env(env: AnyEnv) -> TrainingSetup:
    """Return the setup of `env`, without metadata if its base environment is unreachable."""
    chain = wrapper_chain.get_chain(env)
    base_env = chain[0]
    if workers.has_workers(base_env):
        setup = workers.query_worker(base_env, _inspect_env)
    elif isinstance(base_env, View):
        task = base_env.task
        metadata = describe_task(task) | {"per_terminal": base_env.per_terminal}
        setup = TrainingSetup(
            metadata, base_spaces=(make_observation_space(task), make_action_space(task))
        )
    else:
        setup = TrainingSetup(base_spaces=(base_env.observation_space, base_env.action_space))
    outer_wrappers = map(_copy_wrapper, filter(wrapper_chain.may_transform, chain))
    return setup._replace(wrappers=(*setup.wrappers, *outer_wrappers))


def _rebuild_wrappers(wrappers: list[WrapperMetadata], task: System) -> TrainingSetup:
    base_spaces = make_observation_space(task), make_action_space(task)
    env: AnyEnv = StubEnv(*base_spaces)
    copies = []
    for wrapper in wrappers:
        keywords = wrapper["keywords"] or {}
        if wrapper["name"] == "VecFrameStack":
            venv = DummyVecEnv([lambda: env]) if isinstance(env, gymnasium.Env) else env  # noqa: B023
            env = VecFrameStack(venv, **keywords)
        else:
            env = getattr(gymnasium.wrappers, wrapper["name"])(env, **keywords)
        copies.append(_copy_wrapper(env))
    return TrainingSetup(wrappers=tuple(copies), base_spaces=base_spaces)


def _copy_wrapper(wrapper: AnyEnv) -> WrapperCopy:
    """Return a copy of `wrapper` that holds no reference to its environment."""
    has_array_statistics = hasattr(vars(wrapper).get("obs_rms"), "mean")
    match wrapper_chain.get_library_name(type(wrapper)):
        case "VecNormalize" | "NormalizeObservation" if has_array_statistics:
            return NormalizerCopy(wrapper)
        case "VecFrameStack":
            return FrameStackCopy(wrapper)
        case "aec_observation_lambda" | "aec_action_lambda":
            return SuperSuitLambdaCopy(wrapper)
    if wrapper_chain.get_library_bases(wrapper) & {"BaseWrapper", "BaseParallelWrapper"}:
        reason = "it needs terminals, so run the model on raenv.parallel_env"
        return UnsupportedWrapper(wrapper, reason)
    try:
        return ReplayedWrapper(wrapper)
    except (TypeError, AttributeError, RuntimeError) as error:
        return UnsupportedWrapper(wrapper, f"it cannot be copied: {error}")
