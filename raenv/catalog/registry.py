"""Names that users type, each resolved to code only when it is used."""

import pkgutil
from typing import Any

from raenv.catalog.schemes import SCHEMES
from raenv.utils.errors import make_lookup_error


class Registry(dict[str, Any]):
    """Maps a name to an object, or to a `"module:name"` reference to one."""

    def __init__(self, category: str, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self.category = category

    def load(self, name: str) -> Any:
        """Return the entry `name`, importing it if it is a reference."""
        if not isinstance(name, str) or name not in self:
            raise make_lookup_error(self.category, name, self)
        entry = self[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


SATELLITE, LEO_UE, MIMO = "LeoRach-v0", "LeoRachUe-v0", "CrowdedMimo-v0"
MIMO_STATION, CONSTELLATION = "CrowdedMimoBs-v0", "LeoConstellation-v0"
CHANNEL, IOT, IOT_UE = "SharedChannel-v0", "LeoIot-v0", "LeoIotUe-v0"

TASKS = Registry(
    "environment id",
    {
        SATELLITE: "raenv.leo.systems:LeoRach",
        LEO_UE: "raenv.leo.systems:LeoRachUe",
        MIMO: "raenv.mimo.systems:CrowdedMimo",
        MIMO_STATION: "raenv.mimo.systems:CrowdedMimoBs",
        CONSTELLATION: "raenv.constellation.systems:LeoConstellation",
        CHANNEL: "raenv.channel.systems:SharedChannel",
        IOT: "raenv.iot.systems:LeoIot",
        IOT_UE: "raenv.iot.systems:LeoIotUe",
    },
)

AGENTS = Registry(
    "agent", {name: scheme.policy for name, scheme in SCHEMES.items() if scheme.policy}
)


def load_agent(name: str, env_id: str) -> Any:
    """Return the class of the agent `name`, in its variant for `env_id` if it has one."""
    scheme = SCHEMES.get(name)
    if (
        scheme and scheme.variants and scheme.policy == AGENTS.get(name)
    ):  # the user has not replaced it
        return pkgutil.resolve_name(str(scheme.get_variant(TASKS.load(env_id).base_id()).policy))
    return AGENTS.load(name)


DETECTORS = Registry(
    "detector",
    {
        "cnn": "raenv.leo.detectors.learned:CnnDetector",
        "set-net": "raenv.leo.detectors.learned:SetNetDetector",
        "threshold": "raenv.leo.detectors.classical:ThresholdDetector",
        "ideal": "raenv.leo.detectors.classical:IdealDetector",
        "singles": "raenv.leo.detectors.classical:SinglesDetector",
        "dra": "raenv_baselines.leo.detectors:DraDetector",
        "dcra": "raenv_baselines.leo.detectors:DcraDetector",
        "mt-ecd": "raenv_baselines.leo.detectors:MultiThresholdDetector",
        "s-ecd": "raenv_baselines.leo.detectors:TagDetector",
    },
)

_TR_37_868 = {
    **{"traffic": "burst", "burst_ues": 30_000, "burst_ms": 10_000, "preambles": 54, "rtt_ms": 0},
    **{"detector": "singles", "max_multiplicity": 1, "power_ramping": True},
    **{"max_grants": 15, "rar_subframes": 5, "rar_window_ms": 7},
    **{"processing_ms": 5, "step3_ms": 1, "step4_ms": 5, "contention_timer_ms": 48},
    "harq_failure_probability": 0.1,
}

# Each scenario: the id that it was made for, and its settings.
SCENARIOS = Registry(
    "scenario",
    {
        "leo-paper": (SATELLITE, {}),
        "leo-small": (LEO_UE, {"preambles": 4, "arrivals": 1.4, "max_ues": 32}),
        "leo-control": (
            SATELLITE,
            {"controls": ("probability", "backoff", "grants"), "arrivals": (10, 60)},
        ),
        "leo-burst": (
            SATELLITE,
            {
                "controls": ("probability", "barring"),
                "traffic": "burst",
                "burst_ues": 100_000,
                "burst_ms": 10_000,
            },
        ),
        "leo-pass": (
            SATELLITE,
            {
                "controls": ("probability", "backoff", "grants", "barring"),
                "satellite_pass": True,
                "elevation_deg": 10,
                "snr_db": -13,
                "pass_ms": 20_000,
                "traffic": "wave",
                "arrivals": (10, 80),
            },
        ),
        "leo-classes": (
            SATELLITE,
            {
                "controls": ("barring", "partition"),
                "ue_classes": {
                    "urgent": {
                        **{"traffic": "alarms", "arrivals": (1, 24), "alarm_ms": 400},
                        **{"deadline_ms": 100, "backoff_ms": 5, "preambles": 40, "weight": 5},
                    },
                    "tolerant": {"traffic": "wave", "arrivals": (15, 55)},
                },
            },
        ),
        "leo-noma": (
            LEO_UE,
            {"step3_receiver": "sic", "power_levels_db": (0, 6, 12), "arrivals": 90},
        ),
        "leo-beams": (
            SATELLITE,
            {
                **{"controls": ("beams",), "beams": 19, "lit_beams": 4, "footprint_km": 25},
                **{"beam_loads": "hot-spot", "arrivals": 80, "deadline_ms": 500},
            },
        ),
        "leo-wakeup": (
            SATELLITE,
            {
                **{"orbits": "sparse", "latitude_deg": 50, "orbit_speedup": 100},
                **{"elevation_deg": 10, "snr_db": -13, "arrivals": 6, "deadline_ms": 200_000},
                **{"controls": ("barring",), "control_period_slots": 16, "episode_slots": 2_000},
            },
        ),
        "leo-handover": (
            SATELLITE,
            {
                **{"orbits": "starlink", "latitude_deg": 50, "orbit_speedup": 100},
                **{"controls": ("barring", "partition"), "episode_slots": 1_000},
                "deadline_ms": 2_000,
                "ue_classes": {
                    "handover": {
                        **{"traffic": "handover", "burst_ues": 3_000, "burst_ms": 500},
                        **{"deadline_ms": 200, "backoff_ms": 5, "preambles": 40, "weight": 5},
                    },
                    "new": {"arrivals": 35},
                },
            },
        ),
        "leo-starlink": (
            CONSTELLATION,
            {
                **{"orbits": "starlink", "latitude_deg": 30, "elevation_deg": 40},
                **{"orbit_speedup": 30, "satellites": 4, "preambles": 24},
                **{"arrivals": 10, "background": (0, 14)},
            },
        ),
        "tr37868": (SATELLITE, _TR_37_868),
        "tr37868-acb": (
            SATELLITE,
            _TR_37_868
            | {"controls": ("barring",), "action_levels": 16, "control_period_slots": 16}
            | {"barring_ms": 4_000, "deadline_ms": 60_000, "failure_penalty": 10},
        ),
        "iot-release19": (IOT, {"devices": 2_000, "footprint_km": 200, "replicas": 2}),
        "iot-irsa": (
            IOT,
            {"devices": 2_000, "footprint_km": 200, "resources": 32}
            | {"replicas": {2: 0.5, 3: 0.28, 8: 0.22}, "cancellation_rounds": 20},
        ),
        "iot-urban": (
            IOT,
            {"devices": 2_000, "propagation": "urban", "step3_receiver": "capture"}
            | {"controls": ("barring", "replicas", "min_snr")},
        ),
        "channel-ack": (CHANNEL, {"feedback": "ack"}),
        "channel-satellite": (CHANNEL, {"feedback_delay_slots": 8, "erasure_probability": 0.1}),
        "channel-coexist": (
            CHANNEL,
            {"nodes": 1, "objective": "throughput", "history": 32}
            | {"neighbours": ({"tdma": "random"}, {"aloha": 0.1})},
        ),
        "channel-events": (
            CHANNEL,
            {"nodes": 64, "channels": 4, "objective": "throughput", "history": 2}
            | {"traffic": "events", "event_rate_hz": 400, "queue_size": 1, "deadline_ms": 20},
        ),
        "mimo-small": (MIMO, {"pilots": 2, "inactive_ues": 2_000, "max_ues": 32}),
        "mimo-crowded": (MIMO, {"inactive_ues": 30_000}),
        "mimo-mixed": (MIMO, {"inactive_ues": (2_000, 40_000), "observation": "extended"}),
        "mimo-station": (MIMO_STATION, {"inactive_ues": (2_000, 40_000)}),
    },
)
