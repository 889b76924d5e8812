"""A hexagonal cell among six neighbours: UE positions, and their gains to each base station.

Gains are SNRs at full power: ρβ/σ² in the paper's letters. Distances are in cell radii.
"""

import functools
from typing import NamedTuple

import numpy as np

from raenv.core.records import build_dtype
from raenv.mimo.records import LOG_STRENGTH_CENTRE, Placement
from raenv.mimo.settings import MimoSettings

PATH_LOSS_EXPONENT = 3.8  # 34.53 + 38 log10(d) dB
MIN_DISTANCE = 0.1
_PLACEMENT_COUNT, _INTERFERENCE_SAMPLE_COUNT = 2**17, 2**15
_SEED = 30_001

NEIGHBOURS = np.sqrt(3) * np.exp(1j * np.pi * (np.arange(6) / 3 + 1 / 6))
CORNERS = np.exp(1j * np.pi * np.arange(6) / 3)


class Cell(NamedTuple):
    """Precomputed samples that the environments draw from."""

    placements: np.ndarray  # (placements,), of `Placement` records
    positions: np.ndarray  # (placements,), complex
    uplink_interference: np.ndarray  # (samples,): ω of one slot, on each pilot


def draw_positions(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw `count` complex positions, uniform in the hexagon outside `MIN_DISTANCE`."""
    positions, redraw = np.zeros(count, complex), np.arange(count)
    while len(redraw):
        # A hexagon is three rhombi, each spanned by two corners 120° apart.
        corner, (along, across) = (
            2 * rng.integers(3, size=len(redraw)),
            rng.random((2, len(redraw))),
        )
        positions[redraw] = along * CORNERS[corner] + across * CORNERS[corner - 4]
        redraw = redraw[np.abs(positions[redraw]) < MIN_DISTANCE]
    return positions


def draw_gains(
    rng: np.random.Generator, positions: np.ndarray, neighbours: np.ndarray, shadowing_db: float
) -> np.ndarray:
    """Draw gains of shape (stations, UEs), relative to the unshadowed gain at a corner.

    Row 0 is the serving station. Shadowing is redrawn until that station is the strongest.

    Args:
        positions: of the UEs, complex, of shape (UEs,).
        neighbours: the positions of the other stations, of shape (stations - 1,).
        shadowing_db: the standard deviation of shadowing.
    """
    distances = np.abs(positions - np.insert(neighbours, 0, 0)[:, None]).astype(np.float32)
    path_db = -10 * PATH_LOSS_EXPONENT * np.log10(distances)
    gains_db, redraw = path_db.copy(), np.arange(len(positions) if shadowing_db else 0)
    while len(redraw):
        shadows = rng.standard_normal((len(path_db), len(redraw)), np.float32)
        samples_db = path_db[:, redraw] + shadowing_db * shadows
        gains_db[:, redraw] = samples_db
        redraw = redraw[samples_db[0] < samples_db[1:].max(axis=0)]
    return 10 ** (gains_db / 10)


def make_cell(settings: MimoSettings) -> Cell:
    """Return the samples of placements and interference for `settings`."""
    neighbor_ues = settings.neighbor_ues if settings.interference else None
    return _make_cell(
        settings.shadowing_db,
        settings.edge_snr_db,
        settings.pilots,
        settings.power_control,
        neighbor_ues,
    )


@functools.lru_cache(maxsize=8)
def _make_cell(
    shadowing_db: float,
    edge_snr_db: float,
    pilots: int,
    power_control: bool,
    neighbor_ues: int | None,
) -> Cell:
    rng = np.random.default_rng(_SEED)
    edge_snr = 10 ** (edge_snr_db / 10)

    def compute_power(gain: np.ndarray) -> np.ndarray:
        return np.minimum(1 / gain, 1) if power_control else np.ones_like(gain)

    positions = draw_positions(rng, _PLACEMENT_COUNT)
    gains, *neighbour_gains = edge_snr * draw_gains(rng, positions, NEIGHBOURS, shadowing_db)
    placements = np.zeros(_PLACEMENT_COUNT, build_dtype(Placement))
    placements["gain"], placements["power"] = gains, compute_power(gains)
    downlink_interference = 0 if neighbor_ues is None else pilots * sum(neighbour_gains)
    placements["downlink_deviation"] = np.sqrt((1 + downlink_interference) / 2)
    log_strength = np.log10(placements["power"] * gains * pilots)
    placements["log_strength"] = log_strength - LOG_STRENGTH_CENTRE
    placements["distance"] = np.abs(positions)

    uplink = np.zeros(_INTERFERENCE_SAMPLE_COUNT)
    if neighbor_ues:
        # A UE belongs to the neighbouring cell if its gain there exceeds its gain to this cell.
        interferer_positions = draw_positions(rng, 4 * _PLACEMENT_COUNT)
        serving_gains, cross_gains = edge_snr * draw_gains(
            rng, interferer_positions, NEIGHBOURS[:1], shadowing_db
        )
        interference = compute_power(serving_gains) * cross_gains
        for _ in range(6 * neighbor_ues):
            uplink += interference[rng.integers(len(interference), size=len(uplink))]
    return Cell(placements, positions.astype(np.complex64), uplink.astype(np.float32))
