"""Building a task's kernel, binding it to a batch's memory, and converting its faults to errors."""

import numpy as np

from raenv.compiler.copying import Function, Replacements, describe_location, list_called_functions
from raenv.compiler.guards import CompiledFault
from raenv.compiler.kernels import Kernel
from raenv.core.parts import Callback, PartError
from raenv.core.slot import STAGES, StageError
from raenv.core.system import System
from raenv.engine import drivers, energy, gap_energy, gaps, pre_transmission, rewards
from raenv.engine.device_cycle import DEVICE_CYCLE
from raenv.engine.drivers import OutOfBounds
from raenv.engine.memory import Batch
from raenv.engine.parking import PARKING
from raenv.utils.errors import UsageError

STREAMS = ("traffic_stream", "channel_stream", "protocol_stream", "policy_stream")
FAULTS = (PartError, StageError, OutOfBounds, CompiledFault)


class SlotError(UsageError):
    """An invalid index or integer power in a slot's compiled code."""


def make_kernel(task: System, batch: Batch, by_slot: bool, as_python: bool) -> Kernel:
    """Return the kernel of the driver that `task` needs, with its system's stages and options."""
    steps: list[tuple[Function, Function]] = []
    driver = drivers.run_turns if task.ues_decide else drivers.run_station
    if by_slot:
        driver = drivers.run_slots_with_station if task.station else drivers.run_slots
        steps += [(drivers.on_contention_start, rewards.log_contenders)]
    if task.settings.device_total:
        steps += DEVICE_CYCLE.steps.items()
    if task.ues_decide_first:
        steps += pre_transmission.PRE_TRANSMISSION.steps.items()
        steps += () if task.resolves_waits else pre_transmission.ABSENCE.steps.items()
    steps += [pair for pair in zip(STAGES, task.slot, strict=True) if pair[0] is not pair[1]]
    steps += [pair for option in task.chosen_options for pair in option.steps.items()]
    if task.has_energy_model():
        steps += energy.ENERGY.steps.items()
        steps += energy.DEVICE_ENERGY.steps.items() if task.settings.device_total else ()
    if task.host.parking_groups:
        steps += PARKING.steps.items()
    if task.has_gaps:
        steps += gaps.GAPS.steps.items()
        steps += gaps.DEVICE_GAPS.steps.items() if task.settings.device_total else ()
    if task.has_gaps and task.has_energy_model():
        steps += gap_energy.SLEEP_ENERGY.steps.items()
        steps += gap_energy.DEVICE_SLEEP_ENERGY.steps.items() if task.settings.device_total else ()
    return Kernel(driver, steps, batch, task.id, as_python)


class Binding:
    """A kernel bound to a batch, with views of its memory. A copy or a pickle rebuilds it."""

    def __init__(self, task: System, batch: Batch, kernel: Kernel) -> None:
        size, states = len(batch.states), batch.states
        self._task, self._batch, self.kernel, self.run = (
            task,
            batch,
            kernel,
            kernel.bind_batch(batch),
        )
        self.state_bytes, self.class_bytes, self.pool_bytes = (
            rows.view(np.uint8).reshape(size, -1) for rows in (states, batch.classes, batch.pools)
        )
        self.resource_bytes, self.attempt_bytes = (
            rows.view(np.uint8) for rows in (batch.resources, batch.attempts)
        )
        self.streams = [states[name]["counter"] for name in STREAMS]
        self.phase, self.slot = states["phase"], states["slot"]
        self.traffic_until = states["traffic_until"]
        self._callbacks = {
            name: callback.create_callback(batch.ues.dtype, as_python=not kernel.key)
            for name, callback in task.user_parts.items()
        } | {"in_python": Callback(lambda row, *_: task.host.in_python(batch, int(row)))}
        for name, callback in self._callbacks.items():
            batch.config[name] = callback.address

    def describe_fault(self, fault: Exception) -> BaseException:
        """Return the user-facing error for `fault`, which is one of `FAULTS`."""
        match fault:
            case CompiledFault():
                functions = list_called_functions(self.kernel.driver, self.kernel.steps)
                return SlotError(fault.describe_fault(functions))
            case StageError(args=(stage, reason)):
                return UsageError(f"{self._describe_stage(stage)} {reason}.")
            case OutOfBounds():
                return self._make_bounds_error()
        address, *call = self._batch.config["failed_call"][0].tolist()
        for name, callback in self._task.user_parts.items():
            if self._callbacks[name].address == address:
                return callback.diagnose_failure(call, self._batch.scratch, self._batch.ues)
        return self._callbacks["in_python"].errors.pop()

    def _describe_stage(self, name: str) -> str:
        function = _resolve_replacement(getattr(STAGES, name), self.kernel.steps)
        return f"The stage {name} of {self._task.id}, which is {describe_location(function)},"

    def _make_bounds_error(self) -> UsageError:
        for side, task in self._task.decider_tasks.items():
            buffers = getattr(self._batch, side)
            values = buffers.values[buffers.columns]
            for (name, (low, high)), value in zip(task.base_bounds.items(), values, strict=False):
                if not np.float32(low) <= value <= np.float32(high):
                    return UsageError(
                        f"{self._describe_stage(f'observe_{side}')} gave {name}={value:g}, but "
                        f"observation_bounds() allows {low:g} to {high:g}."
                    )
        raise AssertionError("OutOfBounds was raised, but every entry is within its bounds.")


def _resolve_replacement(function: Function, steps: Replacements) -> Function:
    """Return the function that runs in place of `function`, given the replacements `steps`."""
    replacements = dict(steps)
    while function in replacements:
        function = replacements.pop(function)
    return function
