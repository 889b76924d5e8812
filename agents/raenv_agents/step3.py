"""Rules that give each estimated class a probability of sending Step 3."""

import functools
import warnings
from abc import abstractmethod
from typing import Any, ClassVar, cast

import numpy as np

from raenv.catalog.registry import LEO_UE, SATELLITE
from raenv.core.hooks import Columns
from raenv.core.setting_values import describe_value
from raenv.core.system import System
from raenv.leo.base import LeoSystem
from raenv.leo.p_star import PROBABILITY_STEPS
from raenv.policies.policy import Context, TwoSidedPolicy
from raenv.utils.errors import UsageError


class Step3Rule(TwoSidedPolicy):
    """The satellite broadcasts the rule's probabilities, or each UE computes its own.

    The satellite's other controls stay at their defaults.
    """

    ids: ClassVar[tuple[str, ...]] = (SATELLITE, LEO_UE)
    task: Any

    def __init__(self, task: System) -> None:
        super().__init__(task)
        settings, self._pools = task.settings, task.settings.pools
        tables = [self.compute_probabilities(task, index) for index in range(len(self._pools))]
        self._tables = [np.rint(table * PROBABILITY_STEPS) / PROBABILITY_STEPS for table in tables]
        if "probability" not in task.actions.columns:
            if not np.array_equal(self.task.get_default_probabilities(), self._tables[0]):
                raise UsageError(
                    f"it cannot set its probabilities with controls={settings.controls} and "
                    f"probability={settings.probability!r}. Add 'probability' to the controls."
                )
        elif task.actions.is_quantized and not np.isin(self._tables[0], (0, 1)).all():
            warnings.warn(
                f"action_levels={settings.action_levels} rounds the probabilities of "
                f"{type(self).__name__}. Give its row action_levels=None to run it unchanged.",
                stacklevel=2,
            )

    @classmethod
    @abstractmethod
    def compute_probabilities(cls, task: System, pool_index: int = 0) -> np.ndarray:
        """Return a pool's probabilities, with shape (estimated UE counts or 1, classes 1..K)."""

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        if "probability" in task.actions.columns:
            return {}
        return {"probability": tuple(cls.compute_probabilities(task)[0].tolist())}

    @functools.cached_property
    def _default_units(self) -> np.ndarray:
        return self.task.actions.default_units()

    @functools.cached_property
    def _single_pool_table(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights that give the UE count from an observation, and the action for each count."""
        classes = np.arange(self._tables[0].shape[1] + 1, dtype=np.float32)
        return classes * self._pools[0].size, self._encode_probabilities(self._tables[0])

    def _encode_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        units = np.tile(self._default_units, (len(probabilities), 1))
        if columns := self.task.actions.columns.get("probability"):
            units[:, columns] = probabilities
        return self.task.actions.from_units(units)

    def _look_up_probabilities(self, pool_index: int, loads: np.ndarray) -> np.ndarray:
        ue_counts = np.rint(loads * self._pools[pool_index].size).astype(np.intp)
        return self._tables[pool_index].take(ue_counts, axis=0, mode="clip")

    def compute_class_probabilities(self, known: Columns) -> np.ndarray:
        """Return the probabilities for satellite observations, with shape (rows, pools * K)."""
        pool_loads = enumerate(known.pool_loads.T)
        return np.hstack([self._look_up_probabilities(*pair) for pair in pool_loads])

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        if len(self._pools) > 1:
            known = self.task.known(observations)
            return self._encode_probabilities(self.compute_class_probabilities(known))
        weights, actions = self._single_pool_table
        ue_counts = observations[:, : len(weights)].dot(weights)
        return actions.take(np.rint(ue_counts).astype(np.intp), axis=0, mode="clip")

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known = self.task.known(observations)
        rows, columns = np.arange(len(known)), known.estimated_class - 1
        probabilities = self._look_up_probabilities(0, known.load)[rows, columns]
        for pool_index, pool in enumerate(self._pools[1:], 1):
            is_member = sum(known[f"is_{self.task.class_names[member]}"] for member in pool.members)
            pool_probabilities = self._look_up_probabilities(pool_index, known.load)[rows, columns]
            probabilities = np.where(is_member, pool_probabilities, probabilities)
        return encode_send_probabilities(self.task, probabilities)


def encode_send_probabilities(task: System, probabilities: np.ndarray) -> np.ndarray:
    """Return the actions of UEs that send with `probabilities`, at a uniform power level."""
    level_count = task.actions.slot_values
    if level_count == 1:
        return probabilities
    return np.column_stack([1 - probabilities, *[probabilities / level_count] * level_count])


class PStar(Step3Rule):
    """The paper's P*: equation (14), with the confusion matrix of the detector in use."""

    is_exact = False

    @classmethod
    def compute_probabilities(cls, task: System, pool_index: int = 0) -> np.ndarray:
        return cast(LeoSystem, task).compute_p_star(cls.is_exact, pool_index)

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        name = "p-star-exact" if cls.is_exact else "p-star"
        return dict.fromkeys(super().scheme_settings(task), name)


class PStarExact(PStar):
    """The probability that maximises the decoded UEs, for the configured Step 3 receiver."""

    is_exact = True


class CnnPStar(PStar):
    """P* with the paper's CNN."""

    def __init__(self, task: System) -> None:
        if task.settings.detector != "cnn":
            detector = describe_value(task.settings.detector)
            raise UsageError(f"it needs detector='cnn', not {detector!r}. Use 'p-star'.")
        super().__init__(task)
