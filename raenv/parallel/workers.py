"""The state that a worker receives from its parent: module finders and registry entries."""

import multiprocessing.context
import os
import pickle
import sys
import uuid
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from raenv.catalog.registry import AGENTS, DETECTORS, SCENARIOS, TASKS, Registry
from raenv.parallel import local_modules, pickling

_REGISTRIES = TASKS, AGENTS, DETECTORS, SCENARIOS
_INTERPRETER_ID = uuid.uuid4().hex

# The ids that came from another process. Importing their modules here could load older code.
received_ids: set[str] = set()
_latest_settings: dict[str, object] = {}


def _get_process_id() -> tuple[str, int]:
    return _INTERPRETER_ID, os.getpid()


class WorkerSetup(NamedTuple):
    """A picklable snapshot of a process's registries and module finders."""

    process_id: tuple[str, int]
    finders: list[local_modules.LocalModules]
    entries: list[dict[str, bytes]]  # for each registry

    @classmethod
    def capture_process(cls) -> Self:
        entries = [_pickle_entries(registry) for registry in _REGISTRIES]
        return cls(_get_process_id(), local_modules.list_finders(), entries)

    def install(self) -> None:
        """Install the sender's finders and registry entries in this process."""
        if self.process_id == _get_process_id():  # as in a cluster of threads
            return
        local_modules.install_finders(self.finders)
        loaded = [
            {name: pickle.loads(data) for name, data in pickles.items()} for pickles in self.entries
        ]
        for registry, entries in zip(_REGISTRIES, loaded, strict=True):
            registry.update(entries)
        received_ids.update(loaded[0])


def _pickle_entries(registry: Registry) -> dict[str, bytes]:
    entries = {}
    for name, entry in registry.items():
        module = entry.partition(":")[0] if isinstance(entry, str) else None
        if module in sys.modules and local_modules.is_user_module(module):
            entry = registry.load(name)
        try:
            entries[name] = (pickle.dumps if isinstance(entry, str) else pickling.dumps)(entry)
        except pickling.PICKLING_ERRORS:
            continue  # it must not stop the jobs that do not use it
    return entries


def store_settings(settings: Mapping[str, object]) -> None:
    """Store the latest task's settings, whose hooks are pickled with a `PicklableEnvId`."""
    _latest_settings.clear()
    _latest_settings.update(settings)


class PicklableEnvId(str):
    """An id in a Gymnasium spec, which is pickled with the user's code for a spawned process.

    `AsyncVectorEnv` makes one environment here, and then pickles the spec for its workers: first
    the id, and then the settings, whose functions it sends by name. Anywhere else this is a string.
    """

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if multiprocessing.context.get_spawning_popen() is None:
            return str, (str(self),)
        try:
            hooks = pickling.dumps(_latest_settings, publish=True)
        except pickling.PICKLING_ERRORS:  # if they are this batch's, Gymnasium reports the error
            hooks = pickle.dumps(None)
        return _restore_env_id, (str(self), WorkerSetup.capture_process(), hooks)


def _restore_env_id(env_id: str, setup: WorkerSetup, hooks: bytes) -> str:
    local_modules.install_finders(setup.finders)
    pickle.loads(hooks)  # first, since it imports modules that may register older code
    setup.install()
    return env_id
