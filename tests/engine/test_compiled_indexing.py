"""raenv's lowering of indices, slices and iteration has NumPy's semantics."""

import functools

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from raenv.compiler import compiling
from raenv.compiler.guards import CompiledFault

INDICES = st.integers(-6, 6)


def swap_and_sum(array, row, column, start, stop):
    array[row, column, 0], array[row][column][-1] = array[row, column, -1], array[row, column, 0]
    total = 0
    for index, value in enumerate(array[row, column, start:stop]):
        total += (index + 1) * value
    for vector in array[row, start:]:
        total = 3 * total + vector[1] + len(vector)
    return total, array[start:stop].size, array[row, :stop].strides[0]


@functools.cache
def compile_without_reference_counts():
    return compiling._make_dispatcher(swap_and_sum, is_inner=False, allocates=False)


@given(INDICES, INDICES, INDICES, INDICES)
@example(-3, -4, -6, 6)
@example(2, 3, 4, 1)
@example(3, 0, 0, 1)
@example(0, -5, 0, 1)
def test_compiled_indexing_matches_numpy(row, column, start, stop):
    array, expected_array = (np.arange(60).reshape(3, 4, 5) for _ in range(2))
    compiled = compile_without_reference_counts()
    if -3 <= row < 3 and -4 <= column < 4:
        expected = swap_and_sum(expected_array, row, column, start, stop)
        assert compiled(array, row, column, start, stop) == expected
    else:
        with pytest.raises(CompiledFault, match="out of bounds"):
            compiled(array, row, column, start, stop)
    assert np.array_equal(array, expected_array)
