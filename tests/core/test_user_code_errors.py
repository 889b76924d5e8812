"""User code gives the correct result, or an error that names the source location.

The systems here select their fault with the setting `mistake`, so that they share one kernel.
"""

from random import uniform as unseeded
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, QUICK, always_transmit, get_agent_scores, record_random_trace
from numpy.random import rand

import raenv
from raenv import protocol
from raenv.protocol import below, contenders, transmit

MISTAKES = (
    *("none", "no transmit", "part of due", "negative postponement", "no such resource"),
    *("NaN backoff", "negative backoff", "huge backoff", "negative feedback", "NaN seen"),
    *("large seen", "bad index", "negative power", "overflow", "array kept", "array in resolve"),
    *("status", "ignores action", "counts in ues", "fixed size"),
)
SCRATCH = np.zeros(8)


class Settings(raenv.Settings):
    channels: int = raenv.setting(4, "")
    choices: int = raenv.setting(2, "")
    mistake: int = raenv.setting(0, "")
    arrivals: float = raenv.setting(3, "")


class Ue(protocol.Ue):
    tries: int


class State(protocol.State):
    bars: int


class Arrays(NamedTuple):
    kept: np.ndarray


def begin(env, due):
    mistake, env.state.bars = env.config.mistake, 7
    for position, ue in enumerate(due):
        ue.resource = below(env.state.protocol_stream, len(env.resources)) - 9 * (mistake == 4)
        ue.postponed_slots = -1 if mistake == 3 else int(SCRATCH[position * (mistake == 19)])
    if mistake != 1:
        transmit(env, due[: len(due) // 2] if mistake == 2 else due)


def observe_ue(env, attempt, observation):
    mistake = env.config.mistake
    observation.value = np.nan if mistake == 9 else 1e9 if mistake == 10 else env.state.bars
    observation.last[0], observation.last[1] = len(env.attempts), env.arrays.kept[env.env_index]
    if mistake == 13:
        observation.value = (attempt.number * 2**62 * 4) > 0


def resolve(env, attempts):
    mistake = env.config.mistake
    for attempt in attempts:
        sender_count, ue = 0, env.ues[attempt.ue]
        for other in contenders(env.attempts, env.resources[attempt.resource]):
            sender_count += other.action > 0
        ue.tries += 1
        attempt.admitted = (attempt.action > 0 and sender_count == 1) or mistake == 17
        attempt.energy = attempt.action
        attempt.backoff_ms = (np.nan, -1.0, 1e300)[mistake - 5] if 5 <= mistake <= 7 else 0.0
        attempt.feedback_ms = -1 if mistake == 8 else env.config.slot_ms
        if mistake == 11:
            attempt.energy = SCRATCH[attempt.resource + 8]
        if mistake == 12:
            attempt.energy = 2**-attempt.number
        if mistake == 15:
            env.arrays.kept[env.env_index] += 1
        if mistake == 16:
            env.counters.admitted += 1
        if mistake == 18:
            attempt.backoff_ms = 5.0 * ue.tries


def end(env, attempts):
    env.arrays.kept[env.env_index] += env.config.mistake == 14


class Trial(raenv.System):
    settings_class, records = Settings, raenv.Records(ue=Ue, state=State)
    slot = raenv.Slot(begin, resolve, observe_ue=observe_ue, end=end)

    @property
    def resources(self):
        return self.settings.channels

    def observation_bounds(self):
        return {"value": (0, 10), "last": (0, 1e6, 2)}

    def declare_actions(self):
        return raenv.UeChoices(self.settings.choices)

    def arrays(self, size):
        return Arrays(np.zeros(size))

    def start_episode(self, batch, index):
        batch.arrays.kept[index] *= self.settings.mistake == 14


TRIAL_ID = "Trial-v0"


@pytest.fixture(autouse=True)
def register_trial_system():
    raenv.register(TRIAL_ID, Trial)
    raenv.batched_env(TRIAL_ID)  # so that the checks of first use have passed


def make_fault_settings(mistake):
    return {"mistake": MISTAKES.index(mistake)}


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("no transmit", r"stage begin .*errors.py, line \d+\), must call transmit"),
        ("part of due", "stage begin .* with all of due"),
        ("negative postponement", "stage begin .* postponed_slots"),
        ("no such resource", "stage begin .* resource that does not exist"),
        *(
            (f"{kind} backoff", "stage resolve .* backoff_ms")
            for kind in ("NaN", "negative", "huge")
        ),
        ("negative feedback", "stage resolve .* feedback_ms"),
        ("NaN seen", "stage observe_ue .* value=nan"),
        ("large seen", r"stage observe_ue .* value=1e\+09, but .* 0 to 10"),
        (
            "bad index",
            r"In resolve, an index .*\n.*errors.py, line \d+: attempt.energy = SCRATCH",
        ),
        ("negative power", r"In resolve, .*2.0 \*\* -n.\n.*line \d+: attempt.energy = 2\*\*-"),
    ],
)
def test_single_slot_error_is_reported_by_check_and_compare(mistake, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.check(TRIAL_ID, **make_fault_settings(mistake))
    with pytest.raises(raenv.UsageError, match=message):
        raenv.compare(TRIAL_ID, "random", **make_fault_settings(mistake))


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("overflow", "compiled and as Python: in value in slot"),
        ("array kept", "seed does not repeat.*last_1"),
        ("array in resolve", "difference credit changes the episode"),
        ("status", "does not conserve"),
        ("ignores action", "every difference credit is 0"),
    ],
)
def test_multi_slot_error_is_reported_by_check(mistake, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.check(TRIAL_ID, **make_fault_settings(mistake))


@pytest.mark.compiled
def test_checks_run_on_first_use(monkeypatch, tmp_path):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))
    monkeypatch.setattr("raenv.engine.env_checker._CHECKED", set())
    for _ in range(2):
        with pytest.raises(raenv.UsageError, match="difference credit changes the episode"):
            raenv.parallel_env(TRIAL_ID, **make_fault_settings("array in resolve"))


@pytest.mark.compiled
def test_check_command_reports_success_and_failure(cli):
    assert "UEs are conserved" in cli("check", TRIAL_ID)
    assert "does not conserve" in cli("check", TRIAL_ID, "--set", "mistake=16", status=2)


def test_field_may_share_option_name_and_attempts_cover_current_slot():
    env = raenv.batched_env(TRIAL_ID, traffic="fixed", max_attempts=1)
    assert env.observation_names == ["must_decide", "value", "last_0", "last_1"]
    assert env.reset(seed=0)[0][env.deciding].tolist() == [[1, 7, 3, 0]] * 3


def test_ue_record_counter_is_independent_of_credit():
    def compute_metrics(credit):
        env = raenv.batched_env(
            TRIAL_ID, credit=credit, arrivals=1, **make_fault_settings("counts in ues")
        )
        env.reset(seed=0)
        for _ in range(150):
            env.step(np.ones((1, env.terminals), int))
        return env.metrics()

    assert compute_metrics("difference") == compute_metrics("team")


@pytest.mark.compiled
def test_large_action_and_resource_counts_are_supported():
    options = {"max_attempts": 1, "seeds": 1, "slots": 2, "warmup": 0}
    assert (
        get_agent_scores(
            TRIAL_ID, lambda observation: np.full(len(observation), 150), choices=200, **options
        )["energy"]
        == 150
    )
    burst = {"traffic": "uniform", "burst_ues": 60_000, "burst_ms": 1, "channels": 200_000}
    failures = get_agent_scores(TRIAL_ID, always_transmit, **burst, **options)["failure_rate"]
    assert failures == pytest.approx(1 - np.exp(-0.3), abs=0.01)


@pytest.mark.compiled
def test_fixed_size_system_is_not_overloaded():
    settings = {"traffic": "fixed", "arrivals": 6, "max_attempts": 1} | make_fault_settings(
        "fixed size"
    )
    table = raenv.compare(TRIAL_ID, [always_transmit, "best-constant"], **settings)
    assert table["failure_rate"][0] == pytest.approx(1 - 0.75**5, abs=0.01)
    assert table["throughput"][1] > table["throughput"][0]


@pytest.mark.parametrize(
    "part",
    [
        lambda attempt: rand(),  # noqa: NPY002
        lambda attempt: unseeded(0, 1),
        lambda attempt, rng=None: GENERATOR.random(),
    ],
)
def test_global_random_generator_is_rejected(part):
    with pytest.raises(raenv.UsageError, match="global random generator"):
        gym.make(LEO, detection_fn=part)


GENERATOR = np.random.default_rng(0)


@pytest.mark.compiled
def test_negative_integer_power_in_callback_is_reported():
    def halve_backoff(attempt, backoff_ms, draw):
        return 100 * 2**-attempt

    with pytest.raises(raenv.UsageError, match=r"In halve_backoff, .*\n.*line \d+: return 100"):
        record_random_trace(gym.make(LEO, backoff_fn=halve_backoff), 20, seed=0)


def test_action_0_before_step_1_receives_credit():
    def send(env, attempts):
        for attempt in attempts:
            attempt.resource = attempt.action

    def admit_single_contender(env, attempts):
        for attempt in attempts:
            attempt.admitted = env.resources[attempt.resource].contenders == 1

    class ResourceSelection(raenv.System):
        settings_class, ues_decide_first, resources = raenv.Settings, True, 2
        slot = raenv.Slot(
            lambda env, due: (transmit(env, due), None)[1], admit_single_contender, send=send
        )

        def observation_bounds(self):
            return {}

    raenv.register("Picking-v0", ResourceSelection)
    env = raenv.batched_env("Picking-v0", traffic="fixed", arrivals=3, max_attempts=1, max_ues=3)
    env.reset(seed=0)
    assert env.step([[0, 1, 1]])[1].tolist() == [[1, -1, -1]]
    assert env.step([[0, 0, 0]])[1].tolist() == [[0, 0, 0]]


LARGE_TABLE_SCRIPT = """
import numpy as np, raenv
from raenv.protocol import transmit

TABLE = np.arange(200_000.0)

def begin(env, due):
    transmit(env, due)

def resolve(env, attempts):
    for attempt in attempts:
        attempt.energy = TABLE[150_000 + attempt.number]

class Large(raenv.System):
    settings_class, resources, slot = raenv.Settings, 1, raenv.Slot(begin, resolve)

    def observation_bounds(self):
        return {}

raenv.register("Large-v0", Large)
print(raenv.records("Large-v0", "random", max_attempts=1, seeds=1, warmup=0)["energy"].mean())
"""


@pytest.mark.slow
def test_large_global_table_is_correct_in_each_process(python):
    assert [python("-c", LARGE_TABLE_SCRIPT).stdout for _ in range(2)] == ["150001.0\n"] * 2


@pytest.mark.parametrize("env_id", raenv.TASKS)
def test_bundled_systems_pass_check(env_id):
    assert "a seed repeats" in raenv.check(env_id)
    assert get_agent_scores(env_id, "random", **QUICK)["throughput"] > 0
