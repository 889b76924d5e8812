import numpy as np
import pytest
from helpers import LEO
from hypothesis import given
from hypothesis import strategies as st

import raenv
from raenv.core.records import NO_INDEX, State, new_records
from raenv.engine.memory import BUCKETS, count_page_entries
from raenv.engine.retries import read_bucket, schedule_ue


@given(
    ues=st.integers(1, 300),
    spread=st.sampled_from([1, 2, 20, BUCKETS, 10_000]),
    seed=st.integers(0, 99),
)
def test_each_ue_is_listed_once_in_its_bucket_within_page_capacity(ues, spread, seed):
    state, ue_buffer = new_records(State, 1)[0], np.zeros(ues, np.int32)
    queue = state, np.full(BUCKETS, NO_INDEX, np.int32), np.zeros(count_page_entries(ues), np.int32)
    state.free_page = NO_INDEX

    def read_all_buckets(erase):
        return sorted(
            (ue, bucket)
            for bucket in range(BUCKETS)
            for ue in ue_buffer[: read_bucket(*queue, bucket, ue_buffer, erase)].tolist()
        )

    for slots in np.random.default_rng(seed).integers(spread, size=(2, ues)):
        for ue, slot in enumerate(slots):
            schedule_ue(*queue, ue, slot)
        assert read_all_buckets(False) == read_all_buckets(True) == list(enumerate(slots % BUCKETS))
        assert read_all_buckets(False) == []


@pytest.mark.parametrize("slots", [BUCKETS - 1, BUCKETS, 3 * BUCKETS + 1])
def test_retry_delay_may_exceed_bucket_count(slots):
    wait_ms = 5 * slots
    settings = {"traffic": "burst", "burst_ues": 40, "burst_ms": 1, "preambles": 1, "rtt_ms": 0}
    settings |= {"contention_timer_ms": wait_ms - 10, "backoff_ms": 0, "max_attempts": 3}
    ues = raenv.records(LEO, "conventional", detector="ideal", seeds=1, **settings)
    assert list(ues["delay_ms"]) == [3 * wait_ms] * 40
