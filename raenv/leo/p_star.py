"""P*: the paper's probability of sending Step 3, for each class, with its equation numbers."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from raenv.core.receivers import cancel_successively, decode_capture
from raenv.leo.settings import LeoSettings

PROBABILITY_STEPS = 255  # the RAR carries 8 bits
_SEED, _SAMPLE_COUNT = 20_004, 3_000
_DECODING_SETTINGS = (
    *("step3_snr_db", "step3_fading", "power_error_db", "power_levels_db", "max_multiplicity"),
)

type _ReceiverFunction = Callable[[np.ndarray], ArrayLike]
# A tuple is a built-in receiver: its name, `sinr_threshold_db` and `sic_residue`.
type _Receiver = _ReceiverFunction | tuple[object, float, float]


def compute_posterior(confusion: np.ndarray, preambles: int, users: np.ndarray) -> np.ndarray:
    """Compute P[k | class] by (16) and (17), as (users, class, k).

    Args:
        confusion: [k, class], the share of preambles with k UEs that get that class, or one such
            matrix for each of `users`.
        preambles: the number of preambles over which the users are spread.
        users: the estimated numbers of users.
    """
    counts = np.arange(confusion.shape[-1])
    # The binomial without its factor that is the same for every k.
    combinations = np.cumprod(np.maximum(users[:, None] - counts[:-1], 0) / counts[1:], axis=1)
    prior = np.insert(combinations, 0, 1, axis=1) / max(preambles - 1, 1e-9) ** counts
    joint = prior[:, None, :] * confusion.swapaxes(-1, -2)
    evidence = joint.sum(axis=-1, keepdims=True)
    # A class that the detector never gives is assumed to be the true count.
    return np.where(evidence > 0, joint / np.where(evidence > 0, evidence, 1), np.eye(len(counts)))


def find_exact_maximiser(posterior: np.ndarray, decoded: Sequence[float] = (0, 1)) -> np.ndarray:
    """Find the 8-bit probability that maximises (10), the expected number of UEs decoded.

    Args:
        posterior: P[k | class], as (users, class, k).
        decoded: that number on a grant with 0, 1, ... senders. The paper's is 1 for one sender.
    """
    counts = np.arange(posterior.shape[-1])[:, None]
    levels = np.arange(PROBABILITY_STEPS + 1) / PROBABILITY_STEPS
    expected = np.zeros((len(counts), len(levels)))
    for senders, mean in enumerate(decoded):
        combinations = np.array([[math.comb(count, senders)] for count in range(len(counts))])
        expected += (
            mean * combinations * levels**senders * (1 - levels) ** np.maximum(counts - senders, 0)
        )
    best = [(by_class @ expected).argmax(axis=-1) for by_class in posterior.swapaxes(0, 1)]
    return levels[np.stack(best, axis=1)]


def find_taylor_maximiser(posterior: np.ndarray) -> np.ndarray:
    """Compute the smaller root of (14), or the exact maximiser where it has no real root.

    Args:
        posterior: P[k | class], as (users, class, k).
    """
    first, second, third = (
        posterior @ [math.perm(count, order) for count in range(posterior.shape[-1])]
        for order in (1, 2, 3)
    )
    discriminant = second**2 - 1.5 * first * third
    # (14) times its conjugate, so that it stays finite where at most two UEs collide.
    root = first / np.maximum(second + np.sqrt(np.maximum(discriminant, 0)), 1e-300)
    rounded = np.round(np.minimum(root, 1) * PROBABILITY_STEPS) / PROBABILITY_STEPS
    return np.where(discriminant >= 0, rounded, find_exact_maximiser(posterior))


def compute_p_star_table(
    confusion: np.ndarray, preambles: int, exact: bool, decoded: Sequence[float] = (0, 1)
) -> np.ndarray:
    """Compute P* as (estimated users, classes 1..K), for every estimate that can occur.

    Args:
        confusion: the detector's, as [true count, class], or one for each estimate.
        preambles: the number of preambles.
        exact: maximise (10) exactly, and not by (14).
        decoded: as in `find_exact_maximiser`.
    """
    users = np.arange(preambles * (confusion.shape[-1] - 1) + 1)
    by_class = compute_posterior(confusion, preambles, users)[:, 1:]
    return find_exact_maximiser(by_class, decoded) if exact else find_taylor_maximiser(by_class)


def estimate_mean_decoded(
    settings: LeoSettings, user_receiver: _ReceiverFunction | None
) -> tuple[float, ...]:
    """Estimate the mean number of UEs decoded among 0 to K senders on one grant.

    They pick their power levels at random, at the lowest elevation. `user_receiver` is the user's
    `step3_receiver` function, if any.
    """
    if settings.step3_receiver == "collision":
        return 0, 1
    builtin_receiver = settings.step3_receiver, settings.sinr_threshold_db, settings.sic_residue
    values = (getattr(settings, name) for name in _DECODING_SETTINGS)
    return _simulate_mean_decoded(user_receiver or builtin_receiver, *values)


@functools.lru_cache(32)
def _simulate_mean_decoded(
    receiver: _Receiver,
    snr_db: float,
    fading: str,
    error_db: float,
    levels_db: tuple[float, ...],
    max_senders: int,
) -> tuple[float, ...]:
    rng, shape = np.random.default_rng(_SEED), (_SAMPLE_COUNT, max_senders)
    powers = 10 ** ((snr_db + rng.choice(levels_db, shape) + rng.normal(0, error_db, shape)) / 10)
    powers *= rng.exponential(size=shape) if fading == "rayleigh" else 1
    counts = [
        [_count_decoded(receiver, row[:senders]) for row in powers]
        for senders in range(1, max_senders + 1)
    ]
    return 0, *np.mean(counts, axis=1).tolist()


def _count_decoded(receiver: _Receiver, powers: np.ndarray) -> int:
    if callable(receiver):
        return int(np.asarray(receiver(powers.copy())).sum())
    (name, threshold_db, residue), values = receiver, powers.tolist()
    if name == "sic":
        cancel_successively(values, 10 ** (threshold_db / 10), residue)
    else:
        decode_capture(values, 10 ** (threshold_db / 10))
    return sum(values)
