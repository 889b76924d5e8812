"""The traffic models, and their lookup by the value of the setting `traffic`."""

from raenv.traffic.models.base import TrafficModel
from raenv.traffic.models.bursts import BetaBurst, UniformBurst
from raenv.traffic.models.by_device import Events, Periodic, Saturated
from raenv.traffic.models.function import FunctionTraffic
from raenv.traffic.models.handover import Handover
from raenv.traffic.models.modulated import Alarms, Wave
from raenv.traffic.models.replay import TraceReplay
from raenv.traffic.models.steady import Binomial, Fixed, Poisson

MODELS: dict[str, type[TrafficModel]] = {
    "poisson": Poisson,
    "binomial": Binomial,
    "fixed": Fixed,
    "wave": Wave,
    "alarms": Alarms,
    "burst": BetaBurst,
    "uniform": UniformBurst,
    "handover": Handover,
    "periodic": Periodic,
    "events": Events,
    "saturated": Saturated,
}


def get_model_class(traffic: object) -> type[TrafficModel]:
    """Return the model for a name, a function or a trace. Any other string is a path."""
    if callable(traffic):
        return FunctionTraffic
    return MODELS.get(traffic, TraceReplay) if isinstance(traffic, str) else TraceReplay


def list_model_settings(with_devices: bool) -> list[str]:
    """Return the names of the settings that only some models read."""
    models: list[type[TrafficModel]] = [FunctionTraffic, TraceReplay, *MODELS.values()]
    models = [model for model in models if with_devices or not model.needs_devices]
    return list(dict.fromkeys(name for model in models for name in model.setting_names))
