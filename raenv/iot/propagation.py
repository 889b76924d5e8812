"""Line of sight, shadow fading and clutter loss by elevation (3GPP TR 38.811, 6.6.1 and 6.6.2)."""

import json
from pathlib import Path

import numpy as np

from raenv.core.streams import normal, uniform
from raenv.iot.records import Ue

_TABLES = json.loads(Path(__file__).with_name("propagation_tables.json").read_bytes())
_COLUMNS = ("los_probability", "los_shadowing_db", "nlos_shadowing_db", "clutter_loss_db")
LOS_PROBABILITY, LOS_SHADOWING_DB, NLOS_SHADOWING_DB, CLUTTER_LOSS_DB = range(len(_COLUMNS))
_ELEVATION_STEP_DEG, _ELEVATION_COUNT = 10, 9


def build_table(propagation: str) -> np.ndarray:
    """Return the table of `propagation`, of shape (elevations, columns)."""
    if propagation == "ideal":
        return np.tile([1.0, 0, 0, 0], (_ELEVATION_COUNT, 1))
    return np.column_stack([_TABLES[propagation][column] for column in _COLUMNS])


def draw_variates(ue: Ue) -> None:
    """Draw the random numbers that `ue` keeps through a pass, from its own stream."""
    ue.los_draw, ue.shadowing_draw = uniform(ue.link_stream), normal(ue.link_stream)


def update_snr(table: np.ndarray, ue: Ue) -> None:
    """Set the `line_of_sight` and `snr_db` of `ue`, by the row of `table` nearest its elevation."""
    row = max(int(ue.elevation_deg / _ELEVATION_STEP_DEG + 0.5) - 1, 0)
    ue.line_of_sight = ue.los_draw < table[row, LOS_PROBABILITY]
    if ue.line_of_sight:
        loss_db = ue.shadowing_draw * table[row, LOS_SHADOWING_DB]
    else:
        loss_db = ue.shadowing_draw * table[row, NLOS_SHADOWING_DB] + table[row, CLUTTER_LOSS_DB]
    ue.snr_db = ue.free_space_snr_db - loss_db
