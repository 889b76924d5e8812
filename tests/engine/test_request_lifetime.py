"""The lifetime of a device's fields across requests, and the records of dropped packets."""

import numpy as np
import pytest
from helpers import LEO, always_transmit, get_agent_scores

import raenv
from raenv.leo import slot
from raenv.leo.systems import LeoRach
from raenv.protocol import PerDevice, PerRequest, Ue, transmit

SHORT_RUN = {"seeds": 1, "slots": 60, "warmup": 0}


class CountingUe(Ue):
    default_attempts: int
    request_attempts: PerRequest[int]
    device_attempts: PerDevice[int]


def count_attempts(env, attempts):
    for attempt in attempts:
        ue = env.ues[attempt.ue]
        ue.default_attempts += 1
        ue.request_attempts += 1
        ue.device_attempts += 1


def get_attempt_columns(task, ues):
    return {name: ues[name] for name in CountingUe.__annotations__}


def resolve_and_count(env, attempts):
    count_attempts(env, attempts)
    slot.resolve(env, attempts)


class CountingLeo(LeoRach):
    records = raenv.Records(ue=CountingUe)
    replaces = {"resolve": resolve_and_count}
    record_columns = get_attempt_columns


def admit_second_attempts(env, attempts):
    count_attempts(env, attempts)
    for attempt in attempts:
        attempt.admitted = attempt.number == 2 and attempt.action == 1


class CountingDevices(raenv.System):
    settings_class = raenv.DeviceSettings
    records = raenv.Records(ue=CountingUe)
    slot = raenv.Slot(transmit, admit_second_attempts)
    resources = 1
    record_columns = get_attempt_columns

    def observation_bounds(self):
        return {}


def assert_counts_per_request(ues, *columns):
    """A dropped packet makes no attempt, and must not show those of the request in progress."""
    assert (ues["attempts"] == 0).any()
    assert (ues["attempts"] > 1).any()
    for column in columns:
        assert list(ues[column]) == list(ues["attempts"])


def assert_counts_per_device(ues, *columns):
    for _, device_rows in ues[ues["attempts"] > 0].groupby("device"):
        requests = device_rows.sort_values("arrival_ms")
        assert len(requests) > 1
        for column in columns:
            assert list(requests[column]) == list(requests["attempts"].cumsum())


def test_extended_system_resets_fields_for_each_request():
    raenv.register("CountingLeo-v0", CountingLeo)
    settings = {"devices": 6, "queue_size": 1, "arrivals": 2, "preambles": 2, "detector": "ideal"}
    ues = raenv.records("CountingLeo-v0", "conventional", **SHORT_RUN | {"slots": 150}, **settings)
    assert_counts_per_request(ues, "default_attempts", "request_attempts")
    assert_counts_per_device(ues, "device_attempts")


def test_device_system_preserves_fields_by_default():
    raenv.register("CountingDevices-v0", CountingDevices)
    settings = {"devices": 3, "queue_size": 1, "arrivals": 3}
    ues = raenv.records("CountingDevices-v0", always_transmit, **SHORT_RUN, **settings)
    assert_counts_per_request(ues, "request_attempts")
    assert_counts_per_device(ues, "default_attempts", "device_attempts")


class CollisionUe(Ue):
    collisions: int


def back_off_by_field(env, attempt):
    ue = env.ues[attempt.ue]
    ue.collisions += 1
    return slot.step4_back_off(env, attempt) * 2.0 ** min(ue.collisions, 4)


def back_off_by_attempt_number(env, attempt):
    return slot.step4_back_off(env, attempt) * 2.0 ** min(attempt.number, 4)


def test_exponential_backoff_resets_per_request_with_devices():
    class ByField(LeoRach):
        records = raenv.Records(ue=CollisionUe)
        replaces = {"step4_back_off": back_off_by_field}

    class ByAttemptNumber(LeoRach):
        replaces = {"step4_back_off": back_off_by_attempt_number}

    raenv.register("ByField-v0", ByField)
    raenv.register("ByAttemptNumber-v0", ByAttemptNumber)
    settings = {"devices": 8, "arrivals": 0.3, "preambles": 1, "detector": "ideal", "slots": 200}
    actual, expected = (
        get_agent_scores(env_id, "conventional", **SHORT_RUN | settings)
        for env_id in ("ByField-v0", "ByAttemptNumber-v0")
    )
    assert expected["attempts"] > 1.1
    assert actual["delay_ms"] == expected["delay_ms"]


@pytest.mark.parametrize("queue_size", [0, 1])
def test_dropped_packet_has_position_and_beam_of_its_device(queue_size):
    settings = {"devices": 10, "arrivals": 30, "beams": 7, "footprint_km": 25, "preambles": 8}
    options = SHORT_RUN | {"slots": 3, "detector": "ideal", "queue_size": queue_size}
    ues = raenv.records(LEO, "conventional", **options, **settings)
    assert ((ues["attempts"] == 0) & (ues["arrival_ms"] == 0)).any()
    assert (ues["distance_m"] > 0).all()
    assert np.all(ues.groupby("device")[["beam", "x_km", "y_km", "distance_m"]].nunique() == 1)
