"""Run directories: the files that training saves, and loading a policy without unpickling."""

import importlib.metadata
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from raenv.core.setting_values import describe_value
from raenv.core.system import System
from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.training_metadata import TrainingMetadata
from raenv.orbits.elements import Orbits
from raenv.orbits.loading import load_orbits
from raenv.policies.algorithms import build_policy_kwargs, get_policy_class
from raenv.policies.legacy_traces import restore_0_2_columns, restore_0_3_devices
from raenv.policies.run_groups import list_run_directories
from raenv.policies.sb3.compatibility import diff_settings
from raenv.policies.sb3.learned_policy import LearnedPolicy
from raenv.policies.sb3.training_setup import TrainingSetup
from raenv.traffic.trace import FrameSnapshot, Trace
from raenv.traffic.trace_times import read_arrival_slots
from raenv.utils.caching import (
    Arrays,
    compute_content_digest,
    read_arrays,
    replace_atomically,
    save_arrays,
    save_text,
)
from raenv.utils.errors import UsageError
from raenv.utils.torch_tools import load_network

FORMAT = 1
METADATA = "run.json"
WEIGHTS = "policy.safetensors"
MODEL = "model.zip"
HISTORY = "history.csv"
TENSORBOARD = "tensorboard"
TRACE = "trace"
TIMES = "times.npy"
ORBITS = "orbits.json"
_LIBRARIES = ("raenv", "stable-baselines3", "torch", "gymnasium", "numba", "numpy")
_REQUIRED_KEYS = ("id", "settings", "observation_names", "hooks", "algorithm", "timesteps")


def get_library_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _LIBRARIES}


def _convert_to_json(value: object) -> object:
    """Convert NumPy values to built-in ones, and anything else, such as a schedule, to text."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def save_weights(directory: Path, network: torch.nn.Module) -> None:
    """Write the weights of `network` into `directory`."""
    weights = {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    save_arrays(directory / WEIGHTS, weights)


def _load_weights(path: Path) -> Arrays:
    weights, checksum = read_arrays(path)
    if checksum:
        is_intact = checksum == compute_content_digest(weights)
    else:  # raenv 0.1.0 wrote none, but no training leaves 16 zeros in a row in a matrix
        matrices = (array for name, array in weights.items() if name.endswith("weight"))
        is_intact = not any(bytes(64) in matrix.tobytes() for matrix in matrices)
    if not is_intact:
        raise ValueError(f"{path.name} does not hold the weights that were saved")
    return weights


def save_traffic(task: System, directory: Path) -> dict[str, Any]:
    """Copy the task's element sets, and its trace or times. Return their metadata entries."""
    if task.timeline and not task.timeline.orbits.walker:
        save_text(directory / ORBITS, json.dumps(task.timeline.orbits.to_dict()))
    traffic = task.settings.traffic
    if path := task.settings.trace_path:
        if isinstance(traffic, Trace) and isinstance(traffic.path, FrameSnapshot):
            name = f"{TRACE}.csv"
            save_text(directory / name, traffic.path.text)
        else:
            name = TRACE + "".join(Path(path).suffixes)
            with replace_atomically(directory / name) as temporary_path:
                shutil.copyfile(Path(path).expanduser(), temporary_path)
        columns = traffic.columns if isinstance(traffic, Trace) else {}
        return {"kept_traffic": name, "trace_columns": columns, "trace_format": 2}
    if isinstance(traffic, tuple):
        with replace_atomically(directory / TIMES) as temporary_path:
            np.save(temporary_path, traffic)
        return {"kept_traffic": TIMES}
    return {}


def save_metadata(directory: Path, metadata: dict[str, Any]) -> None:
    """Write `metadata` to the `run.json` in `directory`."""
    text = json.dumps({"format": FORMAT} | metadata, indent=1, default=_convert_to_json)
    save_text(directory / METADATA, f"{text}\n")


class SavedRun:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        if runs := list_run_directories(directory):
            raise UsageError(f"{directory} holds several runs. Choose one, such as {runs[0]}.")
        if not (directory / METADATA).is_file():
            raise UsageError(
                f"{directory} is not a run directory: it has no {METADATA}. Load any other "
                "model yourself, and pass it to raenv.compare."
            )
        try:
            self.metadata = json.loads((directory / METADATA).read_bytes())
            if self.metadata["format"] > FORMAT:
                raise UsageError(
                    f"{directory} was written by a newer raenv, in format "
                    f"{self.metadata['format']}; expected at most {FORMAT}. Upgrade to open it."
                )
            for key in _REQUIRED_KEYS:
                self.metadata[key]
            self.metadata["hyperparameters"]["steps"]
            self._weights = _load_weights(directory / WEIGHTS)
        except UsageError:
            raise
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            raise UsageError(f"The run in {directory} is damaged: {error!r}") from None

    @property
    def remaining_steps(self) -> int:
        metadata = self.metadata
        return max(0, metadata["hyperparameters"]["steps"] - metadata["timesteps"])

    def load_traffic(self) -> Any:
        """Return the run's copy of its trace or times, as a value for `traffic`, or None."""
        if "kept_traffic" not in self.metadata:
            return None
        path = (self.directory / Path(self.metadata["kept_traffic"]).name).absolute()
        try:
            if path.name == TIMES:
                return tuple(np.load(path).tolist())
            file, columns = str(path.resolve(True)), self.metadata.get("trace_columns")
            if columns is None:
                return restore_0_2_columns(file)
            trace = Trace(file, **columns)
            if "trace_format" not in self.metadata:
                # queue_size is stored only if it has an effect, which takes devices.
                trace = restore_0_3_devices(trace, "queue_size" in self.metadata["settings"])
            return trace if trace.columns else file
        except (OSError, ValueError, EOFError) as error:
            raise UsageError(f"The run in {self.directory} is damaged: {error!r}") from None

    def load_orbits(self) -> Orbits | None:
        """Return the run's copy of its element sets, or None if it used no file of them."""
        if not (path := self.directory / ORBITS).is_file():
            return None
        try:
            return load_orbits(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"The run in {self.directory} is damaged: {error!r}") from None

    def get_metadata(self, task: System) -> TrainingMetadata:
        """Return the run's metadata. Its trace equals that of `task` if their arrivals do."""
        metadata, settings = self.metadata, task.settings
        file = self.directory / Path(metadata.get("kept_traffic", TIMES)).name
        if not settings.trace_path or file.name == TIMES or not file.is_file():
            return metadata
        stored_traffic = self.load_traffic()
        is_equal = stored_traffic == settings.traffic or np.array_equal(
            read_arrival_slots(stored_traffic, settings.slot_ms),
            read_arrival_slots(settings.traffic, settings.slot_ms),
        )
        traffic = {"traffic": describe_value(settings.traffic if is_equal else stored_traffic)}
        return metadata | {"settings": metadata["settings"] | traffic}

    def check_hooks(self, task: System) -> None:
        for name in self.metadata["hooks"]:
            if name not in task.user_settings:
                hook = self.metadata["settings"][name]
                raise UsageError(
                    f"Agent {self.directory.name!r} was trained with {name}={hook}, which a run "
                    f"directory cannot hold. Pass {name}= again, or another value to do without it."
                )

    def policy(self, task: System, deterministic: bool | None = None) -> LearnedPolicy:
        metadata, name = self.metadata, self.directory.name
        diff_settings(metadata, task, name)
        self.check_hooks(task)
        hyperparameters, trained_steps = metadata["hyperparameters"], metadata["timesteps"]
        if not trained_steps:
            raise UsageError(
                f"The run in {self.directory} has had none of its steps. Train it with: "
                f"raenv train --resume {self.directory}"
            )
        caveat = f"its training stopped at {trained_steps:,} of {hyperparameters['steps']:,} steps"
        setup = TrainingSetup(
            self.get_metadata(task), caveats=(caveat,) if self.remaining_steps else ()
        )
        keywords = build_policy_kwargs(hyperparameters)
        if hyperparameters.get("use_sde"):
            keywords["use_sde"] = True
        network_class = get_policy_class(metadata["algorithm"], hyperparameters)
        network: Any = load_network(
            lambda: network_class(
                make_observation_space(task), make_action_space(task), lambda _: 0.0, **keywords
            ),
            self._weights,
        )
        exploration_rate = hyperparameters.get("exploration_final_eps", 0)
        return LearnedPolicy(task, network, name, deterministic, setup, exploration_rate)
