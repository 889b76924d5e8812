"""The Step 3 schemes that are compared with P*."""

import functools
from typing import Any, Self

import numpy as np

from raenv.catalog.registry import SATELLITE
from raenv.core.system import System
from raenv.leo.p_star import PROBABILITY_STEPS
from raenv.policies.policy import Context, TwoSidedPolicy
from raenv.utils.errors import UsageError
from raenv_agents.step3 import Step3Rule, encode_send_probabilities
from raenv_baselines.fitting.policies import ParameterRange, TunedRule


def _list_classes(task: System) -> np.ndarray:
    return np.arange(1, task.settings.max_multiplicity + 1)[None]


class Conventional(Step3Rule):
    """3GPP's procedure: every detected preamble gets a RAR, and every UE sends Step 3."""

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        # TR 37.868's receiver is a conventional one too.
        overrides = {} if task.settings.detector == "singles" else {"detector": "threshold"}
        return super().scheme_settings(task) | overrides

    @classmethod
    def compute_probabilities(cls, task: System, pool_index: int = 0) -> np.ndarray:
        return np.ones_like(_list_classes(task), float)


class PTuned(TwoSidedPolicy, TunedRule):
    """P = 1 for class 1 and c/k above it, with c fitted to the reward."""

    ids = Step3Rule.ids
    parameter_ranges = {"c": ParameterRange(0.02, 6, 0.6)}
    rule_controls = ("probability",)

    @classmethod
    def create_unfitted(cls, task: System) -> Self:
        if "probability" not in task.actions.columns:
            # The fit needs the probabilities in the action.
            controls = (*task.settings.controls, "probability")
            task = task.with_settings(controls=controls, action_levels=None)
        return super().create_unfitted(task)

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        if "probability" in task.actions.columns:
            return {}
        c = cls.parameter_ranges["c"].to_value(cls.load_or_fit(task)[:1])
        probabilities = cls._compute_class_probabilities(task, c)[0]
        return {"probability": tuple(probabilities.round(4).tolist())}

    @staticmethod
    def _compute_class_probabilities(task: System, c: np.ndarray) -> np.ndarray:
        classes = _list_classes(task)
        probabilities = np.where(classes == 1, 1, np.minimum(c[:, None] / classes, 1))
        return np.rint(probabilities * PROBABILITY_STEPS) / PROBABILITY_STEPS

    def __init__(self, task: System) -> None:
        super().__init__(task)
        for name, expected in self.scheme_settings(task).items():
            if (actual := getattr(task.settings, name)) != expected:
                raise UsageError(
                    f"it needs {name}={expected}, not {actual!r}, or 'probability' in the controls."
                )

    def set_parameters(self, parameters: np.ndarray) -> None:
        super().set_parameters(parameters)
        self._probabilities = self._compute_class_probabilities(self.task, self.values["c"])
        vars(self).pop("_station_actions", None)

    @functools.cached_property
    def _station_actions(self) -> np.ndarray:
        if columns := self.task.actions.columns.get("probability"):
            self.units[:, columns] = np.tile(self._probabilities, len(self.task.settings.pools))
        return self.task.actions.from_units(self.units)

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._station_actions[self.broadcast_parameter_rows(context, len(observations))]

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        rows = self.broadcast_parameter_rows(context, len(observations))
        estimates = self.task.known(observations).estimated_class
        return encode_send_probabilities(self.task, self._probabilities[rows, estimates - 1])


class Dra(Step3Rule):
    """DRA: no RAR where a network on antenna-averaged power detects a collision (reconstructed)."""

    ids = (SATELLITE,)
    max_answered_class = 1

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return super().scheme_settings(task) | {"detector": "dra"}

    def __init__(self, task: System) -> None:
        settings = task.settings
        if settings.max_multiplicity <= self.max_answered_class:
            raise UsageError(
                f"it must detect collisions of over {self.max_answered_class} UEs, so it needs a "
                f"value above max_multiplicity={settings.max_multiplicity}."
            )
        if settings.detector in ("threshold", "singles"):
            raise UsageError(
                f"it must detect collisions, which detector={settings.detector!r} cannot."
            )
        super().__init__(task)

    @classmethod
    def compute_probabilities(cls, task: System, pool_index: int = 0) -> np.ndarray:
        return (_list_classes(task) <= cls.max_answered_class).astype(float)


class Dcra(Dra):
    """DCRA: two grants for two UEs, who pick one each; no RAR for more (reconstructed)."""

    max_answered_class = 2

    def __init__(self, task: System) -> None:
        super().__init__(task)
        if task.settings.grants != (expected := self._get_grants(task)):
            raise UsageError(f"it needs grants={expected}, not grants={task.settings.grants}.")

    @staticmethod
    def _get_grants(task: System) -> tuple[int, ...]:
        return tuple(2 if estimate == 2 else 1 for estimate in _list_classes(task)[0])

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        if "max_multiplicity" not in task.user_settings:
            task = task.with_settings(max_multiplicity=3)
        overrides = {"detector": "dcra", "max_multiplicity": 3, "grants": cls._get_grants(task)}
        return super().scheme_settings(task) | overrides


class MtEcd(Dra):
    """MT-eCD: no RAR where the peak is too high, too low or not alone (reconstructed)."""

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return super().scheme_settings(task) | {"detector": "mt-ecd"}


class SEcd(Dra):
    """S-eCD: each UE picks a tag position; no RAR where two tags are detected (reconstructed)."""

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return super().scheme_settings(task) | {"detector": "s-ecd", "preamble_tags": True}


class SEcdIdeal(SEcd):
    """S-eCD without timing error, which would shift its tags (reconstructed)."""

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return super().scheme_settings(task) | {"timing_error_samples": 0}
