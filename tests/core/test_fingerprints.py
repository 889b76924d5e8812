"""Machine code is shared by fingerprint, so different functions must not share one."""

import types

from raenv.compiler.fingerprints import compute_fingerprint


def make_caller(step):
    module = types.ModuleType("protocol")
    module.step = step
    return lambda: module.step()


def test_copies_of_a_module_with_different_steps_have_different_fingerprints():
    first = make_caller(lambda: 0)
    fingerprints = {
        compute_fingerprint([first, make_caller(step)]) for step in (lambda: 1, lambda: 2)
    }
    assert len(fingerprints) == 2
