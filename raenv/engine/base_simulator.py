"""A batch of environments: owning its memory, running a driver, and serving its stalls."""

import bisect
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.compiler.kernels import Kernel
from raenv.core.hooks import Columns, call_hook
from raenv.core.records import NEVER, NO_INDEX, TRAFFIC_CHUNK
from raenv.core.setting_values import describe_value
from raenv.core.system import System
from raenv.engine import device_episodes, drivers, gap_episodes, memory
from raenv.engine.binding import FAULTS, STREAMS, Binding, make_kernel
from raenv.engine.layout import make_class_records, make_config_record, make_pool_records
from raenv.engine.totals import EpisodeTotals
from raenv.traffic.models.base import TrafficModel
from raenv.traffic.models.handover import Handover
from raenv.traffic.models.replay import TraceReplay
from raenv.traffic.sources import MAX_TRAFFIC_SLOTS, MIN_WARMUP_SLOTS, round_up_to_chunks
from raenv.utils.errors import UsageError, make_lookup_error, validate_integer

type EnvIndices = int | slice | list[int] | np.ndarray

MAX_ENVIRONMENTS = 65_536
_MAX_IDLE_SLOTS = 2_000_000
# The config fields that each credit sets.
CREDITS: dict[str, dict[str, int]] = {
    "difference": {"logs_contenders": True, "credits_difference": True},
    "team": {},
    "individual": {"reward_grouping": memory.PER_UE},
    "contention": {"logs_contenders": True},
}


def _compute_schedule(
    task: System, measured: range | None, lead_in: int, without_bursts: bool
) -> tuple[int, range, int]:
    """Return the lead-in slot count, the measured slots, and the minimum episode length."""
    traffic, burst_slots = task.traffic, 0 if without_bursts else task.traffic.burst_slots
    if burst_slots:  # it starts at slot 0, so the other traffic settles before that
        lead_in += round_up_to_chunks(MIN_WARMUP_SLOTS if measured is None else measured.start)
    if measured is None:
        length = burst_slots or task.settings.episode_slots
        return lead_in, range(-lead_in, NEVER), length if traffic.slots == NEVER else NEVER
    if traffic.slots != NEVER:
        return lead_in, range(NEVER), NEVER
    if burst_slots:
        measured = range(min(burst_slots + len(measured), NEVER))
    return lead_in, measured, NEVER


def _get_fairness_checkpoints(task: System, window: range, episode_slots: int) -> list[int]:
    """Return the slots at which the estimate of Jain's index may split an episode in two."""
    # A trace that names its devices fixes their packet counts, so those are not a sample.
    if not task.settings.device_total or any(
        isinstance(source, TraceReplay) and source.trace_devices is not None
        for source in task.traffic.sources
    ):
        return []
    length = min(window.stop, episode_slots, task.traffic.slots) - window.start
    offsets = [length // 2]
    # A caller may read the metrics of a Gymnasium episode long before its end.
    while window.stop == task.traffic.slots == NEVER and offsets[-1] >= 2 * TRAFFIC_CHUNK:
        offsets.append(offsets[-1] // 2)
    return [window.start + offset for offset in offsets]


class BaseSimulator:
    """`size` independent environments of one `task`. `Simulator` adds the checks of user code.

    Args:
        by_slot: observe all of a slot's deciding UEs at once, not one per environment.
        measured: the slots to measure. An episode then ends once those slots' UEs have finished.
        lead_in: slots to run before slot 0, a multiple of `TRAFFIC_CHUNK`. The arrivals from slot 0
            on do not depend on it.
        checkpoints: the slots at whose start `counts.checkpoints` gets an entry.
        log: record each finished UE.
        truth: record the true state, for oracles.
        is_rendering: record the history that a renderer needs.
        without_bursts: omit the classes whose traffic is finite.
        without_gaps: extend each coverage window over the gap before it, and omit handovers.
        assigns_idle_terminals: block no request, but let it decide through an idle terminal.
        as_python: run the slot without compiling it.
        credit: how rewards are grouped and logged; a key of `CREDITS`.
    """

    def __init__(
        self,
        task: System,
        size: int,
        *,
        by_slot: bool = False,
        measured: range | None = None,
        lead_in: int = 0,
        checkpoints: Sequence[int] = (),
        log: bool = False,
        truth: bool = False,
        is_rendering: bool = False,
        without_bursts: bool = False,
        without_gaps: bool = False,
        assigns_idle_terminals: bool = False,
        as_python: bool = False,
        credit: str = "team",
    ) -> None:
        if not isinstance(credit, str) or credit not in CREDITS:
            raise make_lookup_error("credit", credit, CREDITS)
        self.task, settings = task, task.settings
        self.size = validate_integer("The number of environments", size, 1, MAX_ENVIRONMENTS)
        if task.station and not by_slot:
            raise UsageError("station=True requires raenv.parallel_env, aec_env or batched_env.")
        self.by_slot, self._as_python = by_slot and task.ues_decide, as_python
        self._logs_rewards = credit != "team" or settings.reward_fn is not None
        self._has_features = bool(settings.features)
        by_contention = task.ues_decide and (
            self._logs_rewards or not (by_slot or task.ues_decide_first)
        )
        defaults = {
            "reward_grouping": memory.PER_CONTENTION if by_contention else memory.PER_SLOT,
            "logs_contenders": False,
            "credits_difference": False,
        }
        lead_in, window, episode_slots = _compute_schedule(task, measured, lead_in, without_bursts)
        self.measured, self._without_bursts = window, without_bursts
        self._checkpoint_slots = sorted(
            {*checkpoints, *_get_fairness_checkpoints(task, window, episode_slots), NEVER}
        )
        self._stall_slots, self._without_gaps = self._checkpoint_slots, without_gaps
        self._warms_up = measured is not None and task.traffic.slots == NEVER
        measures_all = window == range(-lead_in, NEVER)
        if task.has_gaps:  # an episode may start earlier, and no jump may cross the window's edges
            measures_all = measured is None
            self._stall_slots = sorted({*self._stall_slots, window.start, window.stop})
        config = make_config_record(
            task,
            measure_from=-NEVER if measures_all else window.start,
            measure_to=window.stop,
            measures_all=measures_all,
            episode_slots=episode_slots,
            assigns_idle_terminals=assigns_idle_terminals,
            reveals_true_state=truth,
            logs_rewards=self._logs_rewards,
            logs_ues=log,
            is_rendering=is_rendering,
            **defaults | CREDITS[credit],
        )
        self.batch = memory.allocate_batch(task, self.size, config)
        self._classes, pools = make_class_records(task).view(np.uint8), make_pool_records(task)
        self._pools = pools.view(np.uint8)
        self._pool_indices = pools["first"].searchsorted(range(task.resources), "right") - 1
        self.rows = 0
        self._extra_arrivals = np.zeros(self.size, int)
        self._max_arrivals: int | None = None
        self.seed_generators: list[Any] = [None] * self.size
        self._lead_in, self._traffic_counters = lead_in, np.zeros(self.size, np.uint64)
        self._arrivals: list[Any] = [None] * self.size
        # For each episode: its traffic's seed, its first slot, and the end of its drawn traffic.
        self.traffic_seeds, self.first_slots, self._drawn_until = (
            [0] * self.size for _ in range(3)
        )
        self.counts = EpisodeTotals(task, self.batch)
        self.batch = memory.with_capacity(self.batch, max(64, settings.device_total))
        self._bind_kernel(self._make_kernel())

    def _make_kernel(self) -> Kernel:
        return make_kernel(self.task, self.batch, self.by_slot, self._as_python)

    def reserve_capacity(self, capacity: int) -> None:
        """Grow to `capacity` UEs per environment. A run also does so on demand."""
        self.batch = memory.with_capacity(self.batch, max(capacity, self.batch.ues.shape[1]))
        self._bind_kernel(self._binding.kernel)

    def _bind_kernel(self, kernel: Kernel) -> None:
        batch = self.counts.batch = self.batch
        self._binding = Binding(self.task, batch, kernel)
        buffers = batch.ue or batch.station
        self._buffers, self.actions = buffers, buffers.actions
        self.rewards = batch.rewards
        self.outcomes = batch.outcomes.view(float).reshape(self.size + 1, -1)[:-1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_binding": None, "outcomes": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.batch = memory.restore_views(self.batch)
        self._bind_kernel(self._make_kernel())

    def seed(self, seeds: Sequence[int | None]) -> None:
        """Seed each environment's sequence of episodes. A None in `seeds` continues that one."""
        for env_index, seed in enumerate(seeds):
            if seed is not None:
                self.seed_generators[env_index] = np.random.default_rng(seed)

    def restart(self, env_indices: Sequence[int], levels: Sequence[float] | None = None) -> None:
        """Start the next episode at `env_indices`, and run each to its first decision.

        `levels` fixes the position of each environment's load in its range, from 0 to 1.
        """
        self.counts.close_episodes(env_indices)
        for env_index in env_indices:
            batch, binding = self.batch, self._binding
            rng = self.seed_generators[env_index] = (
                self.seed_generators[env_index] or np.random.default_rng()
            )
            *counters, traffic_seed = rng.bit_generator.random_raw(len(STREAMS) + 1)
            binding.state_bytes[env_index] = self.outcomes[env_index] = 0
            binding.class_bytes[env_index] = self._classes
            binding.pool_bytes[env_index] = self._pools
            binding.resource_bytes[env_index] = binding.attempt_bytes[env_index] = 0
            if batch.pools.shape[1] > 1:
                batch.resources["pool"][env_index] = self._pool_indices
            first_slot, self.traffic_seeds[env_index] = -self._lead_in, int(traffic_seed)
            if batch.gaps:
                first_slot = self._start_coverage(env_index)
            batch.rewards[env_index], binding.slot[env_index] = 0, first_slot
            self.first_slots[env_index] = first_slot
            self._drawn_until[env_index] = gap_episodes.round_down_to_chunks(first_slot)
            self._traffic_counters[env_index] = counters[0]
            batch.buckets[env_index] = batch.states["free_page"][env_index] = NO_INDEX
            for stream, counter in zip(binding.streams, counters, strict=True):
                stream[env_index] = counter
            batch.ended[:, env_index] = batch.departures[env_index] = 0
            self._arrivals[env_index] = self.task.arrivals(int(traffic_seed))
            if levels is not None:
                self._arrivals[env_index][0].level = levels[env_index]
            if batch.packets:
                device_episodes.make_devices(self.task, batch, env_index, self._arrivals[env_index])
            self.task.host.start_episode(batch, env_index)
            if batch.packets:
                device_episodes.count_present(batch, env_index)
            self._prepare_slot(env_index)
        self._finish_step(self._run_driver(False))

    def _start_coverage(self, env_index: int) -> int:
        """Initialize the coverage state of a new episode, and return its first slot."""
        state, slot = self.batch.states[env_index], -self._lead_in
        state["covered_slots"], state["window_stop"], state["sparse_until"] = slot, -NEVER, -NEVER
        if self._without_gaps:
            return slot
        seed = self.traffic_seeds[env_index]
        return gap_episodes.find_first_slot(self.task, seed, slot, self._warms_up)

    def validate_actions(self, actions: np.ndarray, env_indices: EnvIndices) -> None:
        """Raise if `step` would reject `actions` for the environments at `env_indices`."""
        self.task.actions.check(actions)

    def step(self, actions: np.ndarray, env_indices: EnvIndices = slice(None)) -> int:
        """Call `act` with one row of `actions` for each environment at `env_indices`."""
        self.actions[env_indices, : actions.shape[1]] = actions
        return self.act()

    def set_actions(self, actions: np.ndarray) -> None:
        """Set the actions for the next `act`, with one row per observation."""
        self.actions[: self.rows] = actions

    def set_station_actions(self, actions: np.ndarray) -> None:
        """Set the station's actions for the next `act`, with one row per environment."""
        self.batch.station.actions[:] = actions

    def is_station_due(self) -> bool:
        """Return whether the current slot starts a control period of the station."""
        elapsed_slots = self.batch.states["covered_slots" if self.batch.gaps else "slot"]
        return elapsed_slots.max() % self.batch.config["hold_slots"][0] == 0

    def act(self) -> int:
        """Apply `actions` and run to the next decisions. Return nonzero if an episode ended."""
        try:
            result = self._binding.run(True)
        except FAULTS as fault:
            raise self._binding.describe_fault(fault) from None
        if result & (drivers.STALLED | drivers.BAD_ACTION) or self._logs_rewards:
            return self._finish_step(result)
        self.rows = result >> 3
        return result & drivers.ENDED

    def _run_driver(self, applies_actions: bool) -> int:
        try:
            return self._binding.run(applies_actions)
        except FAULTS as fault:
            raise self._binding.describe_fault(fault) from None

    def inject_overload(self, env_indices: EnvIndices, slot_count: int, ue_count: int) -> None:
        """Add `ue_count` arrivals to slots 1 to `slot_count - 1`. Call it after `restart`."""
        class_count = len(self.task.class_names)
        self.batch.arrivals[env_indices, 1:slot_count] += ue_count
        for ue_class in range(class_count):
            share = (ue_count + ue_class) // class_count
            self.batch.class_arrivals[env_indices, 1:slot_count, ue_class] += share

    def set_extra_arrivals(self, env_indices: EnvIndices, ue_count: int) -> None:
        """Add `ue_count` arrivals to each slot, from the next chunk of traffic on."""
        self._extra_arrivals[env_indices] = ue_count

    def set_max_arrivals(self, ue_count: int) -> None:
        """Cap each class's arrivals per slot at `ue_count`, from the next chunk of traffic on."""
        self._max_arrivals = ue_count

    def pause(self, env_indices: EnvIndices) -> None:
        """Pause the environments at `env_indices` until they are restarted."""
        self._binding.phase[env_indices] = memory.PAUSED

    def get_observations(self) -> np.ndarray:
        """Return a new array with one row per pending decision."""
        rows = self._buffers.observations[: self.rows]
        return self.task.with_features(rows) if self._has_features else rows.copy()

    def get_station_observations(self) -> np.ndarray:
        """Return a new array with the station's observation in each environment."""
        return self.batch.station.observations.copy()

    def get_station_truths(self) -> np.ndarray:
        """Return the true state behind each of the station's observations."""
        return self.batch.station.truths

    def get_row_env_indices(self) -> np.ndarray:
        """Return the environment index of each observation row."""
        env_indices = np.arange(self.size)
        return env_indices.repeat(self.batch.states["rows"]) if self.by_slot else env_indices

    def get_row_terminals(self) -> np.ndarray:
        """Return `env_index * max_ues + terminal` for each observation row."""
        return self._buffers.terminals[: self.rows]

    def get_truths(self) -> np.ndarray:
        """Return the true state behind each observation."""
        if not self.batch.config["reveals_true_state"][0]:
            self.batch.config["reveals_true_state"] = True
            self._run_driver(False)
        return self._buffers.truths[: self.rows]

    def _finish_step(self, result: int) -> int:
        if result & drivers.BAD_ACTION:
            raise self.task.actions.make_range_error()
        ended, chunk_count, traffic = result & drivers.ENDED, 0, self.task.traffic
        while True:
            if self._logs_rewards:
                self._read_reward_log()
            if not result & drivers.STALLED:
                self.rows = result >> 3
                return ended
            chunk_count += self._handle_stalls()
            if (
                chunk_count * TRAFFIC_CHUNK > _MAX_IDLE_SLOTS + traffic.burst_slots
                and traffic.slots == NEVER
            ):
                raise UsageError(
                    f"No UE has had a decision to make for {_MAX_IDLE_SLOTS:,} slots. Raise the "
                    "load, or lower episode_slots."
                )
            result = self._run_driver(False)
            ended |= result & drivers.ENDED

    def _handle_stalls(self) -> bool:
        """Give stalled environments traffic and memory. Return whether any needed traffic."""
        batch, binding = self.batch, self._binding
        stalled = np.flatnonzero(binding.phase == memory.OPEN)
        without_traffic = stalled[binding.slot[stalled] >= binding.traffic_until[stalled]]
        for env_index in without_traffic:
            self._prepare_slot(env_index)
        arrivals = batch.arrivals[stalled, binding.slot[stalled] % TRAFFIC_CHUNK]
        in_flight = int((batch.states["backlog"][stalled] + arrivals).max(initial=0))
        if batch.logs.ues.size:
            self.counts.flush_ue_log()
        if in_flight > batch.ues.shape[1]:
            self.reserve_capacity(in_flight * 3 // 2)
        if self.by_slot and (rows := int(batch.states["attempt_count"].sum())) > len(self.actions):
            self.batch = memory.with_row_capacity(self.batch, rows * 3 // 2)
            self._bind_kernel(binding.kernel)
        return len(without_traffic) > 0

    def _prepare_slot(self, env_index: int) -> None:
        """Draw a chunk of traffic or save a checkpoint if one is due, and set the next stall."""
        slot = int(self._binding.slot[env_index])
        window_start, window_stop = slot, NEVER
        if self.batch.gaps:
            window_start, window_stop = self._load_window(env_index, slot)
        if slot >= (chunk_start := self._drawn_until[env_index]):
            # An episode may start within a chunk, which is then drawn like a covered one.
            self._draw_traffic(
                env_index, chunk_start, window_start if slot == chunk_start else slot
            )
        if slot in self._checkpoint_slots:
            self.counts.checkpoints[env_index][slot] = self.counts.make_checkpoint(env_index)
        next_stall = self._stall_slots[bisect.bisect(self._stall_slots, slot)]
        self._binding.traffic_until[env_index] = min(
            self._drawn_until[env_index], next_stall, window_stop
        )

    def _load_window(self, env_index: int, slot: int) -> tuple[int, int]:
        """Move to the next coverage window if the last has ended. Return its start and stop."""
        state, seed = self.batch.states[env_index], self.traffic_seeds[env_index]
        if slot >= state["window_stop"]:
            window = gap_episodes.find_valid_window(self.task, slot, seed)
            state["gap_start"], state["window_start"], state["window_stop"] = window
            if self._without_gaps:
                state["gap_start"] = state["window_start"] = min(window.gap_start, slot)
            elif self._max_arrivals is None:
                gap_episodes.validate_gathered_count(self.task, window, slot, self.size)
            self.task.host.start_window(self.batch, env_index, window, seed)
        return int(state["window_start"]), int(state["window_stop"])

    def _draw_traffic(self, env_index: int, first_slot: int, window_start: int) -> None:
        """Draw the arrivals of one chunk, or of all whole chunks in a part of a gap."""
        if first_slot > 1.05 * MAX_TRAFFIC_SLOTS:
            raise UsageError(
                f"An episode has reached slot {first_slot:,}; its traffic may last at most "
                f"{MAX_TRAFFIC_SLOTS:,} slots."
            )
        stop_slot = first_slot + TRAFFIC_CHUNK
        if stop_slot <= window_start:
            is_capped = self._max_arrivals is not None
            stop_slot = gap_episodes.find_sparse_stop(
                self.task, first_slot, window_start, is_capped
            )
            self._draw_gap(env_index, range(first_slot, stop_slot))
        else:
            self._draw_chunk(env_index, first_slot)
        self._drawn_until[env_index] = stop_slot
        if self.first_slots[env_index] < 0 and first_slot <= 0:
            # Each chunk of the lead-in has a separate stream, and slot 0 starts the seed's.
            counter = int(self._traffic_counters[env_index])
            self._binding.streams[0][env_index] = (counter + first_slot) % 2**64

    def _is_omitted(self, source: TrafficModel) -> bool:
        is_burst = self._without_bursts and not source.is_endless
        return is_burst or (self._without_gaps and isinstance(source, Handover))

    def _draw_gap(self, env_index: int, slots: range) -> None:
        included = [not self._is_omitted(source) for source in self.task.traffic.sources]
        rows = gap_episodes.draw_gap_arrivals(self.task, self._arrivals[env_index], slots, included)
        rows = rows[: self._max_arrivals]
        if len(rows) >= self.batch.gaps.arrivals.shape[1]:
            self.batch = memory.with_gap_capacity(self.batch, 2 * len(rows))
            if self.batch.packets:
                capacity = max(2 * len(rows), self.batch.packets.named.shape[1])
                self.batch = memory.with_packet_capacity(self.batch, capacity)
            self._bind_kernel(self._binding.kernel)
        state, stored = self.batch.states[env_index], self.batch.gaps.arrivals[env_index]
        stored[: len(rows)], stored["slot"][len(rows)] = rows, NEVER
        state["sparse_until"], state["next_arrival"] = slots.stop, 0

    def _draw_chunk(self, env_index: int, first_slot: int) -> None:
        chunks = [arrivals.draw_chunk(first_slot) for arrivals in self._arrivals[env_index]]
        for chunk, source in zip(chunks, self.task.traffic.sources, strict=True):
            if self._is_omitted(source):
                chunk[:] = 0
            if self._max_arrivals is not None:
                chunk.clip(max=self._max_arrivals, out=chunk)
        if self.batch.packets:
            self._store_named_packets(env_index, chunks)
        if extra := self._extra_arrivals[env_index]:  # the classes share them evenly
            class_count = len(self.task.class_names) or 1
            for ue_class, chunk in enumerate(chunks[:class_count]):
                chunk += (extra + ue_class) // class_count
        if self.task.class_names:
            self.batch.class_arrivals[env_index].T[:] = chunks
        self.batch.arrivals[env_index] = functools.reduce(np.add, chunks)

    def _store_named_packets(self, env_index: int, chunks: list[np.ndarray]) -> None:
        traffic = self._arrivals[env_index]
        devices, starts = device_episodes.list_named_packets(self.task, traffic, chunks)
        if len(devices) > self.batch.packets.named.shape[1]:
            self.batch = memory.with_packet_capacity(self.batch, 2 * len(devices))
            self._bind_kernel(self._binding.kernel)
        self.batch.packets.named[env_index, : len(devices)] = devices
        self.batch.packets.first_named[env_index] = starts

    def _read_reward_log(self) -> np.ndarray:
        """Remove and return the log's rows, with the rewards of `reward_fn` if it is set."""
        batch, task = self.batch, self.task
        rows = batch.logs.rewards[: batch.logs.rewards_used[0]]
        batch.logs.rewards_used[0] = 0
        if (reward_fn := task.settings.reward_fn) is not None and len(rows):
            names = task.outcome_names
            components = rows.view(float).reshape(len(rows), -1)[:, -len(names) :]
            by_class = batch.logs.class_outcomes[: len(rows)].view(float)
            names += tuple(f"{name}_{ue_class}" for ue_class in task.class_names for name in names)
            outcomes = Columns(names, np.hstack([components, by_class]))
            label = f"reward_fn={describe_value(reward_fn)}"
            rows["reward"] = call_hook(label, reward_fn, outcomes, 1e30)
            values, env_indices = rows["reward"] * rows["is_real"], rows["env_index"]
            divisor = batch.config["resources_per_reward"][0]
            batch.rewards[:] += np.bincount(env_indices, values, self.size) / divisor
            measured = values * rows["measured"]
            batch.counters["reward"][1] += np.bincount(env_indices, measured, self.size)
        return rows
