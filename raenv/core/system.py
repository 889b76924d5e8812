"""A task: a system's definition with its settings, and what raenv derives from the two."""

import functools
import inspect
import operator
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any, Self

import numpy as np

from raenv.catalog.registry import SCENARIOS, TASKS
from raenv.compiler.copying import Function
from raenv.core.actions import Actions, UeChoices
from raenv.core.constraints import Constraint, parse_constraints, validate_metric
from raenv.core.coverage import COVERAGE_METRICS, COVERAGE_RECORDS
from raenv.core.definition import Bounds, SystemDefinition
from raenv.core.devices import DEVICE_METRICS, DEVICE_RECORDS
from raenv.core.energy import BATTERY_RECORDS, ENERGY_METRICS, ENERGY_RECORDS, EnergySettings
from raenv.core.hooks import FEATURE_BOUND, Features
from raenv.core.metrics import SHARED_METRICS, Metric, Statistic, Totals, make_delay_percentile
from raenv.core.parts import UserPart
from raenv.core.records import Records, build_dtype
from raenv.core.setting_limits import format_bounds, get_choices
from raenv.core.settings import BaseSettings
from raenv.core.slot import Option
from raenv.parallel.pickling import PickledByValue
from raenv.traffic.models.handover import Handover
from raenv.traffic.sources import Traffic
from raenv.utils.errors import UsageError, make_lookup_error

PARTNER_HINT = "A system of your own can name one for the other side as its `partner`."


class System[SettingsT: BaseSettings](SystemDefinition[SettingsT]):
    """A random-access system. Subclass it, and pass the class to `raenv.register`.

    An instance is a *task*: the system with its settings, made from the mapping `given`. It holds
    nothing that changes during an episode. The subclass's docstring is the environment's `help`.

    Attributes:
        settings_class: a subclass of `raenv.Settings`.
        slot: the functions of one slot.
        replaces: steps of a base class's slot by name, each with the function to call instead.
        records: the fields that those functions keep, beside those of the base classes.
        parts: the settings that take a user's function.
        own_metrics: beside the shared ones and the base classes'. None removes one.
        ues_decide: whether the UEs are the agents, or else the station.
        ues_decide_first: whether they decide before Step 1.
        partner: the id of the same slot on which the other side decides, for `station=True`.
        paper_agent, rivals: what `raenv train` and `raenv compare` use as baselines.
        reward_parts: the outcomes that `info` shows beside each reward.
        truth_names: the fields of `seen` that only oracles receive.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.user_settings = dict(given)
        self.station = (
            self._create_station_task() if self.user_settings.pop("station", False) else None
        )
        self.user_settings = self.settings_class.expand_dotted_names(self.user_settings)
        self.settings = self.settings_class.build(self.user_settings)
        for name in self.user_settings.keys() & {"ue_classes", "constraints"}:
            self.user_settings[name] = getattr(self.settings, name)  # the caller may mutate its own
        self.user_settings |= {"station": True} if self.station else {}
        if self.has_energy_model():
            self.reward_parts = tuple(dict.fromkeys((*self.reward_parts, "energy_mj")))
        by_class = [ue_class.settings for ue_class in self.classes]
        self.traffic = Traffic(by_class, self.get_traffic_end_slot())
        if not self.has_gaps and any(
            isinstance(source, Handover) for source in self.traffic.sources
        ):
            raise UsageError("traffic='handover' needs orbits, as in orbits='starlink'.")
        can_sleep = self.has_gaps or self.settings.device_total
        if self.has_energy_model() and "sleep_power_mw" in self.user_settings and not can_sleep:
            raise UsageError(
                f"sleep_power_mw={self.user_settings['sleep_power_mw']!r} has no effect without "
                "coverage gaps or devices; expected orbits or devices beside it."
            )
        self.base_bounds = _flatten_bounds(self.observation_bounds())
        if self.ues_decide:
            class_bounds = {f"is_{name}": (0, 1) for name in self.settings.ue_classes}
            self.base_bounds = {"must_decide": (-1, 1), **self.base_bounds, **class_bounds}
        self.base_names = tuple(self.base_bounds)
        self.actions = self._create_actions()
        self._features = Features(self.settings.features, self.base_names, self.ues_decide)
        limits = (-FEATURE_BOUND, FEATURE_BOUND)
        self.bounds = self.base_bounds | dict.fromkeys(self.settings.features, limits)
        self.user_parts = {
            name: UserPart(name, part, function)
            for name, part in self.parts.items()
            if (function := self.part_function(name)) is not None
        }
        for constraint in self.constraints:
            validate_metric(constraint, self.list_metric_columns(), self.collect_metrics())

    @functools.cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The parsed setting `constraints`, in the order of `info["cost"]`."""
        return parse_constraints(self.settings.constraints)

    def _create_station_task(self) -> System:
        """Return the partner's task, and adopt its settings class, which includes the UEs'."""
        if self.partner is None:
            raise UsageError(
                f"station=True needs a station that acts, and {self.id} has none. {PARTNER_HINT}"
            )
        system = TASKS.load(self.partner)
        self.settings_class = system.settings_class
        return system(
            {k: v for k, v in self.user_settings.items() if k not in self.terminal_settings}
        )

    def _create_actions(self) -> Actions:
        """Return `declare_actions()` as the class that implements this system's decider."""
        actions = self.declare_actions()
        if isinstance(actions, UeChoices) == self.ues_decide:
            return actions
        if actions.sizes is None or len(actions.sizes) > 1:
            raise UsageError(
                f"{type(self).__name__}.declare_actions() returned {actions.values} continuous or "
                "multi-discrete values; with ues_decide=True, expected raenv.UeChoices(n)."
            )
        return UeChoices(*actions.sizes) if self.ues_decide else Actions(*actions.sizes)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a user's system by value, since other processes have not registered it."""
        is_bundled = isinstance(TASKS.get(self.id), str)
        return (
            _restore_task,
            (type(self) if is_bundled else PickledByValue(type(self)),),
            vars(self),
        )

    def for_fitting(self) -> System:
        """The task on which a rule for this one is fitted."""
        return self

    def with_settings(self, **changes: object) -> Self:
        """Return a task of the same system, with `changes` to its settings."""
        return type(self)(self.settings_class.merge_changes(self.user_settings, changes))

    def without_station(self) -> Self:
        """Return the UEs' task, without the settings that only a station has."""
        if self.station is None:
            return self
        ue_fields = type(self).settings_class.model_fields.keys()
        scenario_values = SCENARIOS.get(self.settings.scenario or "", (None, {}))[1]
        values = self.station.implied_defaults | scenario_values | self.user_settings
        if not scenario_values.keys() <= ue_fields:
            del values["scenario"]
        unused = self.settings.find_unused()
        return type(self)({k: v for k, v in values.items() if k in ue_fields and k not in unused})

    @property
    def host(self) -> System:
        """The task that sets the slot up: the station's, where it acts beside the UEs."""
        return self.station or self

    @classmethod
    def has_energy_model(cls) -> bool:
        """Return whether the system's settings include `EnergySettings`."""
        return issubclass(cls.settings_class, EnergySettings)  # type: ignore[misc]

    @classmethod
    def get_decider_name(cls) -> str:
        """Return "ue" or "station", as in `Batch`'s buffers and the `observe_*` stages."""
        return "ue" if cls.ues_decide else "station"

    @classmethod
    def find_decider_system(cls, decider_name: str) -> type[System] | None:
        """Return this system if its decider is `decider_name`, or else its partner, if any."""
        if cls.get_decider_name() == decider_name:
            return cls
        return TASKS.load(cls.partner) if cls.partner else None

    @property
    def decider_tasks(self) -> dict[str, System]:
        """The task of each side that decides, by `get_decider_name()`."""
        return {task.get_decider_name(): task for task in (self, self.host)}

    @property
    def resources_per_reward(self) -> int:
        """The divisor of a reward: a station's is a mean over the resources."""
        return 1 if self.ues_decide else self.resources

    @functools.cached_property
    def class_names(self) -> list[str]:
        return [ue_class.name for ue_class in self.classes if ue_class.name]

    @property
    def period_slots(self) -> int:
        """The longest period of the traffic or the orbits, which a measurement must cover; or 1."""
        return max(self.traffic.period_slots, self.timeline.cycle_slots if self.timeline else 1)

    @property
    def draws_load(self) -> bool:
        """Whether each episode draws its own load from a range."""
        return self.traffic.draws_load

    @property
    def has_intermittent_coverage(self) -> bool:
        """Whether `orbits` leave gaps for 1% of the time or more."""
        return self.timeline is not None and not self.timeline.is_continuous

    @property
    def varies_by_episode(self) -> bool:
        """Whether each episode has its own load or gaps, so that a fit must average several."""
        return self.draws_load or self.has_intermittent_coverage

    @property
    def usual_seeds(self) -> int:
        """`compare`'s default seed count. A range of loads skews the results, and needs more."""
        if self.draws_load:
            return 64
        return 16 if self.timeline and self.timeline.draws_start else 8

    @classmethod
    def inherited(cls, name: str) -> list[Any]:
        """Return the attribute `name` of each class that sets it, base classes first."""
        return [vars(base)[name] for base in reversed(cls.__mro__) if name in vars(base)]

    @classmethod
    def base_id(cls) -> str:
        """Return the id of the root system that this one extends, whose agents also run here."""
        return cls.inherited("id")[0]

    @classmethod
    def named_steps(cls) -> dict[str, Function]:
        """Return the steps that `replaces` can name."""
        steps = {
            name: step
            for module in cls.step_modules
            for name, step in vars(module).items()
            if isinstance(step, FunctionType) and step.__module__ == module.__name__
        }
        return steps | cls.slot._asdict()

    @property
    def chosen_options(self) -> list[Option]:
        """The options of the settings, and on top of them what the subclasses replace."""
        options, steps = list(self.options()), self.named_steps()
        for replaces in filter(None, self.inherited("replaces")):
            for name in replaces.keys() - steps.keys():
                raise make_lookup_error(f"step of {self.id}", name, steps)
            options.append(Option({steps[name]: new for name, new in replaces.items()}))
        return options

    @property
    def all_records(self) -> list[Records]:
        """Each set of fields that the records have."""
        engine_records = [DEVICE_RECORDS] if self.settings.device_total else []
        if self.has_energy_model():
            engine_records += [ENERGY_RECORDS, *[BATTERY_RECORDS] * bool(engine_records)]
        engine_records += [COVERAGE_RECORDS] if self.has_gaps else []
        option_records = [option.records for option in self.chosen_options]
        return [Records(), *engine_records, *self.inherited("records"), *option_records]

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return build_dtype(*(records.outcome for records in self.all_records)).names or ()

    def with_features(self, observations: np.ndarray) -> np.ndarray:
        """Return `observations`, of shape (rows, entries), with the user's features appended."""
        return self._features.append_columns(observations, self.known)

    @classmethod
    def collect_metrics(cls) -> dict[str, Metric]:
        metrics: dict[str, Metric | None] = dict(SHARED_METRICS)
        metrics |= DEVICE_METRICS if cls.settings_class.can_have_devices else {}  # type: ignore[misc]
        metrics |= ENERGY_METRICS if cls.has_energy_model() else {}
        metrics |= COVERAGE_METRICS
        for overrides in cls.inherited("own_metrics"):
            metrics |= overrides
        return {name: metric for name, metric in metrics.items() if metric is not None}

    @functools.cached_property
    def all_metrics(self) -> dict[str, Metric]:
        metrics: dict[str, Metric] = {}
        for name, metric in self.collect_metrics().items():
            if name == "delay_p95_ms":
                for level in self.settings.delay_percentiles:
                    metrics |= make_delay_percentile(level)
            elif COVERAGE_METRICS.get(name) is metric:
                metrics |= {name: metric} if self.has_gaps else {}
            elif SHARED_METRICS["collision_rate"] is metric and self.has_gaps:
                metrics[name] = metric._replace(per="covered_resources")
            elif name == "blocked_rate":
                metrics |= {name: metric} if self.settings.max_ues else {}
            elif metric is ENERGY_METRICS["battery_life_days"]:
                metrics |= {name: metric} if dict(self.settings)["battery_wh"] else {}
            elif DEVICE_METRICS.get(name) is not metric or self.settings.device_total:
                metrics[name] = metric
        return metrics

    def get_class_metrics(self, class_name: str) -> dict[str, Metric]:
        """Return the metrics of the class `class_name`, by their names with its suffix."""
        return {f"{k}_{class_name}": v for k, v in self.all_metrics.items() if v.is_per_ue}

    def list_metric_columns(self) -> dict[str, Metric]:
        """Return the metrics of all UEs, and then those of each class."""
        by_class = map(self.get_class_metrics, self.class_names)
        return functools.reduce(operator.or_, by_class, self.all_metrics)

    def statistics(self, totals: Totals) -> dict[str, Statistic]:
        """Return each metric of `totals`, in a form that can be pooled over environments."""
        statistics = totals.statistics(self.all_metrics, self.resources)
        for ue_class, class_totals in zip(self.class_names, totals.by_class, strict=True):
            statistics |= class_totals.statistics(self.get_class_metrics(ue_class), self.resources)
        return statistics

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return each metric's value for `totals`."""
        return {name: statistic.value for name, statistic in self.statistics(totals).items()}


def _flatten_bounds(bounds: Bounds) -> dict[str, tuple[float, float]]:
    entries: dict[str, tuple[float, float]] = {}
    for name, (low, high, *length) in bounds.items():
        names = [f"{name}_{n}" for n in range(int(length[0]))] if length else [name]
        entries |= dict.fromkeys(names, (low, high))
    return entries


def _restore_task(pickled_class: type[System] | PickledByValue[type[System]]) -> System:
    system = pickled_class.value if isinstance(pickled_class, PickledByValue) else pickled_class
    TASKS.setdefault(system.id, system)
    return system.__new__(system)


def iter_setting_rows(system: type[System]) -> Iterator[tuple[str, str, str, str]]:
    """Yield the name, default, range and description of each setting of `system`."""
    for name, field in system.settings_class.model_fields.items():
        allowed = format_bounds(field) or ", ".join(get_choices(field))
        default = "None" if field.default in ({}, ()) else str(field.default)
        yield name, default, allowed, str(field.description)


@functools.cache
def format_help(system: type[System]) -> str:
    """Return the `help` text of `system`: its docstring, followed by its settings."""
    lines = [
        f"    {name}={default}: {meaning}" + (f" ({allowed})" if allowed else "")
        for name, default, allowed, meaning in iter_setting_rows(system)
    ]
    return "\n".join([f"{system.id}: {inspect.getdoc(system)}", "", "Settings:", *lines])
