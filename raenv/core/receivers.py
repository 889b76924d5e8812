"""Receivers for UEs that send on one resource at once."""

import numpy as np

from raenv.core.parts import Part

RECEIVER = Part({"powers": np.ndarray}, "True or False for each of the powers")


def decode_collision(powers: np.ndarray) -> np.ndarray:
    """Return a mask of shape (UEs,) that is True only if `powers` holds a single UE."""
    return np.full(len(powers), len(powers) == 1)


def decode_capture(powers: np.ndarray, threshold: float) -> None:
    """Overwrite each SNR in `powers` with 1 if its SINR exceeds `threshold`, and otherwise 0."""
    total = 1.0
    for power in powers:
        total += power
    for ue in range(len(powers)):
        powers[ue] = powers[ue] > threshold * (total - powers[ue])


def cancel_successively(powers: np.ndarray, threshold: float, residue: float) -> None:
    """Overwrite `powers` with 1 or 0 by SIC, from the strongest down to the first failure.

    Args:
        threshold: the SINR that a UE must exceed.
        residue: the fraction of a decoded UE's power that remains as interference.
    """
    noise = 1.0
    while True:
        strongest, interference = 0, 0.0
        for ue in range(len(powers)):
            strongest = ue if powers[ue] > powers[strongest] else strongest
        for ue in range(len(powers)):
            interference += max(powers[ue], 0.0) * (ue != strongest)
        if not powers[strongest] > threshold * (interference + noise):
            break
        noise += residue * powers[strongest]
        powers[strongest] = -1.0  # decoded
    for ue in range(len(powers)):
        powers[ue] = powers[ue] < 0
