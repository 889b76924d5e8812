"""Coverage gaps in the engine, on a custom system whose results have a closed form."""

import copy

import numpy as np
import pytest

import raenv
from raenv.engine import gaps
from raenv.engine.base_simulator import BaseSimulator
from raenv.protocol import CoverageWindow, sleep_until, transmit
from raenv.traffic.models.sparse import draw_interval
from raenv.utils.errors import UsageError

SLOT_MS, FEEDBACK_SLOTS = 5, 3


class GapSettings(raenv.DeviceSettings):
    gap_slots: int = raenv.setting(1_000, "The uncovered slots at the start of each cycle.")
    pass_slots: int = raenv.setting(20, "The covered slots at its end.")
    wake_window_ms: float = raenv.setting(0, "The wake window.")


def begin(env, due):
    transmit(env, due)


def sleep_and_begin(env, due):
    offset = env.state.slot % (env.config.gap_slots + env.config.pass_slots)
    for sender in due:
        sleep_until(env, sender, env.state.slot - offset + env.config.gap_slots)
    transmit(env, due)


def observe_station(env, seen):
    seen.senders = min(len(env.attempts), 100)


def resolve(env, attempts):
    """Admit a request at its second attempt."""
    for attempt in attempts:
        attempt.admitted = attempt.number == 2
        attempt.feedback_ms = FEEDBACK_SLOTS * SLOT_MS


class CellGaps(raenv.System):
    """The whole cell has periodic gaps."""

    settings_class = GapSettings
    slot = raenv.Slot(begin, resolve, observe_station)
    ues_decide = False
    resources = 1

    def observation_bounds(self):
        return {"senders": (0, 100)}

    def declare_actions(self):
        return raenv.Actions(values=1)

    def reward_weights(self):
        return {"waited_ms": -1}

    def find_window(self, slot, seed):
        cycle_slots = self.settings.gap_slots + self.settings.pass_slots
        gap_start = slot - slot % cycle_slots
        return CoverageWindow(
            gap_start, gap_start + self.settings.gap_slots, gap_start + cycle_slots
        )


class UeGaps(CellGaps):
    """Every slot runs, and `begin` puts each UE to sleep through the same gaps."""

    slot = raenv.Slot(sleep_and_begin, resolve, observe_station)

    def find_window(self, slot, seed):
        return super(CellGaps, self).find_window(slot, seed)


CellGaps.id, UeGaps.id = "CellGaps-v0", "UeGaps-v0"


def start_simulator(system=CellGaps, seeds=(0,), **settings):
    simulator = BaseSimulator(system(settings), len(seeds), log=True, as_python=True)
    simulator.seed(seeds)
    simulator.restart(range(len(seeds)))
    return simulator


def run_episode(simulator):
    """Run to the end, and check the conservation of UEs in each step. Return the step rewards."""
    rewards = []
    while not simulator.batch.ended[:, 0].any():
        simulator.act()
        rewards.append(simulator.rewards[0])
        counts = simulator.counts.count_requests(0)
        finished_count = counts["admitted"] + counts["gave_up"] + counts["blocked"]
        assert counts["arrived"] == finished_count + counts["waiting"]
    return rewards


def get_ue_rows(simulator, env_index=0):
    log = simulator.counts.get_finished_ues(env_index)
    ues = log["ue"]
    columns = ues["arrival_slot"], log["delay_ms"], ues["coverage_wait_ms"], ues["attempts"]
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


def test_wait_is_part_of_the_delay_and_only_later_gaps_are_charged():
    # The second UE fails its first attempt in the last covered slot, and sleeps again.
    simulator = start_simulator(traffic=[0, 1_019 * SLOT_MS])
    rewards = run_episode(simulator)
    assert get_ue_rows(simulator) == [(0, 5_030, 5_000, 2), (1_019, 5_020, 4_990, 2)]
    assert sum(rewards) == -(30 + 5_020)
    assert rewards[19] == -(15 + 4_990)  # one step spans the gap
    assert simulator.counts.compute_metrics(0)["coverage"] == 20 / 1_020


def test_deadline_expires_in_a_gap_without_an_attempt():
    simulator = start_simulator(traffic=[0, 4_900], deadline_ms=2_000)
    assert sum(run_episode(simulator)) == -30
    assert get_ue_rows(simulator) == [(0, 2_000, 2_000, 0), (980, 130, 100, 2)]


@pytest.mark.parametrize(
    "settings",
    [
        {"deadline_ms": 1_500},
        {"max_ues": 12},
        {"devices": 3, "queue_size": 4},
        {"devices": 3, "queue_size": 2, "deadline_ms": 1_100},
    ],
)
def test_skipping_a_gap_equals_running_every_slot(settings):
    times_ms = np.random.default_rng(0).uniform(0, 7_000, 60)
    results = []
    for system in (CellGaps, UeGaps):
        simulator = start_simulator(system, traffic=times_ms, gap_slots=800, **settings)
        reward = sum(run_episode(simulator))
        metrics = simulator.counts.compute_metrics(0)
        names = {"backlog", "blocked_rate", "overflow_rate", "reward"} & metrics.keys()
        results.append((get_ue_rows(simulator), reward, {name: metrics[name] for name in names}))
    assert results[0][0] == results[1][0]
    assert results[0][1] == pytest.approx(results[1][1])
    assert results[0][2] == pytest.approx(results[1][2])


def test_age_of_information_grows_through_a_gap():
    simulator = start_simulator(devices=1, traffic="saturated", episode_slots=1)
    simulator.act()
    # The age starts at 1, and nothing is delivered in slots 0 to 1,001.
    age_ms = simulator.counts.compute_metrics(0)["information_age_ms"]
    assert age_ms == pytest.approx(SLOT_MS * np.arange(1, 1_003).mean())


def test_wake_window_spreads_the_backlog_and_is_charged():
    simulator = start_simulator(traffic=[0] * 200, pass_slots=100, wake_window_ms=100)
    reward = sum(run_episode(simulator))
    _, delays_ms, waits_ms, _ = np.transpose(get_ue_rows(simulator))
    assert set(waits_ms) == {5_000}
    assert set(delays_ms - waits_ms - 30) == set(range(0, 100, SLOT_MS))
    assert reward == -(delays_ms - waits_ms).sum()


@pytest.mark.parametrize("gap_slots", [120_000, 7_200_000])
def test_visited_slots_do_not_grow_with_the_gap(gap_slots, monkeypatch):
    visited_slots, find_next_event = [], gaps._find_next_event

    def record_visit(batch, env_index):
        visited_slots.append(batch.states[env_index].slot)
        return find_next_event(batch, env_index)

    monkeypatch.setattr(gaps, "_find_next_event", record_visit)
    simulator = start_simulator(gap_slots=gap_slots, traffic="fixed", arrivals=50 / gap_slots)
    assert simulator.batch.states["backlog"][0] == 50
    # One revolution of the timing wheel, the last chunk, and the arrivals.
    assert 50 < len(visited_slots) <= 2 * 256 + 50


@pytest.mark.parametrize(
    "settings",
    [
        {"arrivals": 0.05},
        {"traffic": "fixed", "arrivals": 0.037},
        {"traffic": "wave", "arrivals": (0, 0.1), "wave_ms": 64_000},
        {"traffic": "alarms", "arrivals": (0.01, 1)},
        {"traffic": "burst", "burst_ues": 500},
        {"traffic": lambda time_ms: time_ms / 1e6},
        {"traffic": "periodic", "devices": 30, "jitter_ms": 500},
        {"traffic": "events", "devices": 30},
    ],
)
def test_sparse_draws_have_the_load_of_dense_draws(settings):
    task, slots = CellGaps(settings), range(0, 100 * 256)
    sparse, dense = (task.arrivals(1)[0] for _ in range(2))
    sparse.positions = dense.positions = np.linspace(-1, 1, 30) + 0j
    counts = np.concatenate([dense.draw_chunk(first) for first in slots[::256]])
    sparse_counts = np.bincount(draw_interval(sparse, slots)[0], minlength=len(slots))
    if settings.get("traffic") in ("fixed", "periodic"):
        np.testing.assert_array_equal(sparse_counts, counts)
    expected, actual = (values.reshape(8, -1).sum(axis=1) for values in (counts, sparse_counts))
    spread = 3 if settings.get("traffic") == "events" else 1  # an event wakes several devices
    assert (abs(actual - expected) <= 4 * spread * np.sqrt(actual + expected)).all()


def test_episode_does_not_depend_on_the_batch_and_survives_a_copy():
    settings = {"arrivals": 0.02, "episode_slots": 30, "wake_window_ms": 20}
    batch, alone = (
        start_simulator(seeds=(5, 1), **settings),
        start_simulator(seeds=(1,), **settings),
    )
    for _ in range(10):
        batch.act(), alone.act()
    copies = [alone, copy.deepcopy(alone, {id(alone.task): alone.task})]
    for _ in range(20):
        for simulator in (batch, *copies):
            simulator.act()
    assert len(expected := get_ue_rows(batch, 1)) > 10
    assert [get_ue_rows(simulator) for simulator in copies] == [expected] * 2


def test_gap_that_gathers_too_many_ues_is_an_error():
    with pytest.raises(UsageError, match=r"gap of 36,000 s gathers about 288,000,000 UEs"):
        start_simulator(arrivals=40, gap_slots=7_200_000)


def test_invalid_window_is_an_error():
    with pytest.raises(UsageError, match=r"find_window\(0, seed\) .* expected gap_start <= start"):
        start_simulator(pass_slots=0)
