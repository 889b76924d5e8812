"""`export_policy`: a trained policy as a file that runs without raenv."""

import importlib.metadata
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from raenv.catalog.registry import AGENTS
from raenv.core.lookup import load_system, make_task
from raenv.core.system import System
from raenv.envs.spaces import make_observation_space
from raenv.envs.training_metadata import describe_task
from raenv.policies.agents import Agent, bind_agent
from raenv.policies.export.description import (
    FORMAT_VERSION,
    Description,
    describe_inputs,
    describe_outputs,
)
from raenv.policies.export.formats import FORMATS
from raenv.policies.export.graph import PolicyGraph
from raenv.policies.policy import Context, Policy
from raenv.policies.run_directories import METADATA, SavedRun
from raenv.policies.sb3.learned_policy import LearnedPolicy
from raenv.utils.caching import replace_atomically
from raenv.utils.errors import UsageError
from raenv.utils.torch_tools import use_float32_cpu_defaults
from raenv_agents.resuming import load_task

_CHECK_ROW_COUNT, _CHECK_STEP_COUNT, _CHECK_TOLERANCE = 16, 3, 1e-3
_NOT_A_NETWORK = (
    "it is not a Stable-Baselines3 network in torch, and a file cannot hold Python code. Expected "
    "a run directory, 'pretrained' or a Stable-Baselines3 model"
)


def export_policy(
    agent: object, env_id: str, path: str | os.PathLike[str], **settings: object
) -> Path:
    """Write a trained policy to an ONNX or `torch.export` file, and return the file's path.

    The file takes a batch of any size, includes any normalization, and stores the names and units
    of its inputs and outputs. `compare` takes its path as an agent. Loading a `.pt2` file can run
    pickled code, and loading an `.onnx` file cannot.

    Args:
        agent: a run directory, "pretrained", or a Stable-Baselines3 model.
        env_id: an environment id, such as "LeoRach-v0".
        path: the output file. Its suffix, `.onnx` or `.pt2`, selects the format. An existing file
            is replaced only if the export succeeds.
        settings: the environment's. For a run directory, they default to the stored ones.
    """
    output_path = Path(path).expanduser()
    file_format = FORMATS.get(output_path.suffix.lower())
    if file_format is None or output_path.is_dir():
        raise UsageError(f"path={str(path)!r} must be a file that ends in {' or '.join(FORMATS)}.")
    file_format.check_dependencies(is_writing=True)
    row = Agent(agent)
    if row.stations or len(row.sources) > 1:
        raise UsageError(
            f"Agent {row.name!r} has {len(row.sources) + len(row.stations)} policies; expected 1. "
            f"Export each to its own file, starting with {row.sources[0]}."
        )
    source = row.sources[0]
    policy = _bind_network(source, row.name, _make_task(source, env_id, settings | row.settings))
    with replace_atomically(output_path) as temporary_path, use_float32_cpu_defaults():
        try:
            graph = PolicyGraph(policy)
            _verify_graph(graph, policy)
            program = _trace_graph(graph, len(policy.task.bounds))
        except Exception as error:  # a user's network may raise anything when it is traced
            raise _make_export_error(row.name, str(error).strip().split("\n")[0]) from error
        try:
            file_format.save_program(program, _describe_policy(policy, graph), temporary_path)
        except torch.onnx.OnnxExporterError as error:
            reason = f"ONNX lacks an operator of its network ({error.__cause__}). Use .pt2"
            raise _make_export_error(row.name, reason) from error
    return output_path


def _make_export_error(name: str, reason: str) -> UsageError:
    return UsageError(f"Agent {name!r} cannot be exported: {reason.rstrip('.')}.")


def _make_task(source: object, env_id: str, settings: Mapping[str, object]) -> System:
    if isinstance(source, str | os.PathLike) and source not in AGENTS:
        directory, system = Path(source).expanduser(), load_system(env_id)
        if (directory / METADATA).is_file():
            run = SavedRun(directory)
            if run.metadata["id"] == system.id:
                return load_task(run, settings).without_station()
    return make_task(env_id, settings).without_station()


def _bind_network(source: object, name: str, task: System) -> LearnedPolicy:
    # Binding a rule could take minutes, to fit it.
    if isinstance(source, str) and source in AGENTS and issubclass(AGENTS.load(source), Policy):
        raise _make_export_error(name, _NOT_A_NETWORK)
    policy, _ = bind_agent(source, name, task, None)
    if not isinstance(policy, LearnedPolicy) or not isinstance(policy.network, torch.nn.Module):
        raise _make_export_error(name, _NOT_A_NETWORK)
    return policy


def _verify_graph(graph: PolicyGraph, policy: LearnedPolicy) -> None:
    """Raise unless both agree on random observations: a subclass may override any method."""
    space, rng = make_observation_space(policy.task), np.random.default_rng(0)
    context, state = Context([rng]), torch.zeros(_CHECK_ROW_COUNT, graph.state_size)
    low, high = space.low.clip(-1, 1), space.high.clip(-1, 1)
    for step in range(_CHECK_STEP_COUNT):
        observations = rng.uniform(low, high, (_CHECK_ROW_COUNT, len(low))).astype(np.float32)
        context.episode_start = np.full(_CHECK_ROW_COUNT, step == 0)
        expected = policy.decide(observations, context)
        outputs = graph(torch.from_numpy(observations), state)
        state = outputs[-1] if graph.state_size else state
        actual = outputs[1 if graph.has_probabilities else 0].numpy()
        if not (difference := np.abs(actual - expected).max()) <= _CHECK_TOLERANCE:
            raise UsageError(
                f"{type(policy.network).__name__} computes its actions differently from "
                f"Stable-Baselines3's own policies: the difference is {difference:.3g}, expected "
                f"at most {_CHECK_TOLERANCE}"
            )


def _trace_graph(graph: PolicyGraph, feature_count: int) -> torch.export.ExportedProgram:
    # torch would specialize the graph to an example batch size of 0 or 1.
    inputs = tuple(torch.zeros(2, width) for width in (feature_count, graph.state_size) if width)
    batch_axis = {0: torch.export.Dim("batch")}
    return torch.export.export(graph, inputs, dynamic_shapes=[batch_axis] * len(inputs))


def _describe_policy(policy: LearnedPolicy, graph: PolicyGraph) -> Description:
    training = policy.metadata or describe_task(policy.task)
    keys = ("id", "settings", "observation_names", "hooks", "met")
    return {
        "format": FORMAT_VERSION,
        "raenv_version": importlib.metadata.version("raenv"),
        "inputs": describe_inputs(policy.task, graph.state_size > 0),
        "outputs": describe_outputs(policy.task, graph.state_size > 0),
        "state_size": graph.state_size,
        "is_stochastic": not policy.is_greedy_by_default,
        "training": {key: value for key, value in training.items() if key in keys},  # type: ignore[typeddict-item]
        "caveats": list(policy.caveats),
    }
