"""The energy of sleeping UEs, for a system that has both gaps and an energy model."""

from typing import Any

from raenv.core.coverage import Ue
from raenv.core.energy import Config, Outcome
from raenv.core.slot import Option
from raenv.engine import energy, gaps, retries
from raenv.engine.memory import Batch


def add_waiting_and_sleep(config: Config, ue_class: Any, outcome: Outcome) -> None:
    """Correct the energy of the sleeping UEs, which `add_waiting` charges as idle."""
    retries.add_waiting(config, ue_class, outcome)
    outcome.energy_mj += energy.compute_wait_mj(config, 0.0, ue_class.asleep * config.slot_ms)


def add_skipped_energy(config: Any, ue_class: Any, outcome: Outcome, wait_ms: float) -> None:
    gaps.add_skipped_waiting(config, ue_class, outcome, wait_ms)
    waiting_ms, sleep_ms = energy.count_postponed(ue_class) * wait_ms, ue_class.asleep * wait_ms
    outcome.energy_mj += energy.compute_wait_mj(config, waiting_ms, sleep_ms)


def get_sleep_ms(ue: Ue) -> float:
    return ue.sleep_ms


def count_time_and_skip(batch: Batch, env_index: int, slot_count: int) -> None:
    energy.count_device_time(batch, env_index, slot_count)
    gaps.skip_slots(batch, env_index, slot_count)


SLEEP_ENERGY = Option(
    {
        retries.add_waiting: add_waiting_and_sleep,
        gaps.add_skipped_waiting: add_skipped_energy,
        energy.get_sleep_ms: get_sleep_ms,
    }
)
DEVICE_SLEEP_ENERGY = Option({gaps.skip_slots: count_time_and_skip})
