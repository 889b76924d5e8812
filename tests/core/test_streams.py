import numpy as np
import pytest
from scipy import stats

from raenv.compiler.compiling import make_jit_function
from raenv.core.records import Stream, build_dtype, new_records
from raenv.core.streams import below, gamma, normal, uniform


def draw_samples(streams, shape, count):
    values = np.empty((4, count))
    for index in range(count):
        stream = streams[0]
        values[0, index], values[1, index] = uniform(stream), normal(stream)
        values[2, index], values[3, index] = gamma(stream, shape), below(stream, 7)
    return values


draw_samples_compiled = make_jit_function(draw_samples)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [1.0, 3.0, 1000.0])
def test_samples_match_reference_distributions(shape):
    uniforms, normals, gammas, integers = draw_samples_compiled(
        np.zeros(1, build_dtype(Stream)), shape, 1_000_000
    )
    assert stats.kstest(uniforms, "uniform").pvalue > 0.001
    assert stats.kstest(normals, "norm").pvalue > 0.001
    assert stats.kstest(gammas, "gamma", (shape,)).pvalue > 0.001
    assert stats.chisquare(np.bincount(integers.astype(int), minlength=7)).pvalue > 0.001
    assert (np.abs(normals) > 3.7).sum() == pytest.approx(2e6 * stats.norm.sf(3.7), rel=0.25)


@pytest.mark.filterwarnings("error")
def test_python_and_compiled_samples_are_equal():
    compiled = draw_samples_compiled(np.zeros(1, build_dtype(Stream)), 3.0, 3000)
    np.testing.assert_array_equal(draw_samples(new_records(Stream, 1), 3.0, 3000), compiled)
