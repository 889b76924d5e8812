"""Disjoint seed ranges, so that no policy is evaluated on an episode that it was trained on."""

from raenv.utils.errors import validate_integer

_MAX_SEED = 2**63


def derive_training_seed(seed: int, env_index: int) -> int:
    """Return the seed of environment `env_index` in the training run with `seed`."""
    return (1 << 100) + (validate_integer("seed", seed, 0, _MAX_SEED) << 32) + env_index


def derive_fitting_seed(index: int) -> int:
    """Return seed `index` of the range on which built-in agents are fitted or trained."""
    return (2 << 100) + index


def evaluation_seed(number: int) -> int:
    """Return the `env.reset` seed that reproduces the episode of `compare`'s seed `number`."""
    return (3 << 100) + validate_integer("seed", number, 0, _MAX_SEED)
