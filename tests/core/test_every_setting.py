"""No setting is silently ignored: it changes a trajectory or a metric, or it is rejected."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL, CONSTELLATION, IDS, IOT, IOT_UE, LEO, LEO_UE, MIMO, MIMO_BS, UE_IDS

import raenv
from raenv.core.lookup import make_task
from raenv.evaluation.rollout import run_rollout

# For each setting, a value that differs from its default and from every context.
ALTERNATIVE_VALUES = {
    **{"traffic": "fixed", "traffic_ms": 50, "burst_ues": 90_000, "burst_ms": 500, "wave_ms": 9},
    **{"alarm_ms": 9, "alarm_period_ms": 900, "slot_ms": 3, "max_attempts": 2, "deadline_ms": 4},
    **{"delay_percentiles": 50, "episode_slots": 3, "max_ues": 3, "arrivals": 7},
    **{"orbits": "oneweb", "latitude_deg": 70, "longitude_deg": 90, "start_time": "2026-01-05"},
    **{"duration_s": 0.1, "orbit_speedup": 3_000, "wake_window_ms": 30},
    "constraints": "failure_rate<=0.5",
    "ue_classes": {"only": {"max_attempts": 1}},
    "reward_fn": lambda outcomes: outcomes.energy,
    "features": {"one": lambda observation: np.ones(len(observation))},
    **{"preambles": 40, "step1_ms": 0.5, "detection_ms": 1, "step2_ms": 0.5, "processing_ms": 9},
    **{"step3_ms": 9, "step4_ms": 9, "rar_window_ms": 30, "contention_timer_ms": 33},
    **{"backoff_ms": 5, "max_grants": 3, "rar_subframes": 2, "power_ramping": None},
    **{"harq_failure_probability": 0.5, "harq_transmissions": 1},
    **{"step3_harq_ms": 30, "step4_harq_ms": 1, "step3_snr_db": 0, "step3_fading": "none"},
    **{"sinr_threshold_db": 9, "sic_residue": 0.5, "power_levels_db": (0, 9)},
    **dict.fromkeys(("preamble_fn", "pilot_fn"), lambda attempt, count, draw: 0),
    **dict.fromkeys(("backoff_fn", "retry_fn"), lambda attempt, default, draw: 30),
    "detection_fn": lambda attempt: 0.5,
    "power_fn": lambda attempt, power: 0.1,
    "step3_receiver": lambda powers: powers > 0,
    **{"altitude_km": 1200, "elevation_deg": 60, "rtt_ms": 20, "satellite_pass": None},
    **{"pass_ms": 300, "antennas": 2, "snr_db": -30, "channel": "ntn-tdl-b"},
    **{"delay_spread_ns": 300, "residual_doppler_hz": 400, "power_error_db": 9},
    **{"timing_error_samples": 0, "zc_length": 1151, "cyclic_shift": 7, "roots": 2},
    **{"bandwidth_mhz": 4, "preamble_tags": True, "max_multiplicity": 2, "detector": "ideal"},
    **{"phy": "table", "failure_penalty": 3, "delay_scale_ms": 9, "grant_cost": 1},
    **{"action_levels": 3, "control_period_slots": 3, "barring": 0.5, "barring_ms": 9},
    **{"grants": 2, "satellites": 2, "background": 9, "background_ms": 90},
    **{"broadcast_ms": 9, "max_waits": 0, "inactive_ues": 3000, "activation_probability": 0.002},
    **{"retry_probability": 0.9, "pilots": 4, "interference": False, "neighbor_ues": 1},
    **{"shadowing_db": 1, "edge_snr_db": -20, "cell_radius_m": 9, "power_control": True},
    **{"observation": "extended", "threshold": 0.1, "probability": (0, 0, 0, 1, 1, 1)},
    **{"devices": 9, "queue_size": 0, "period_ms": 77, "jitter_ms": 30, "event_rate_hz": 900},
    **{"event_radius": 0.6, "event_probability": 0.5, "nodes": 3, "churn_slots": 2, "channels": 2},
    **{"feedback": "ack", "feedback_delay_slots": 2, "erasure_probability": 0.9, "history": 3},
    **{"neighbours": {"aloha": 0.5}, "objective": "throughput"},
    **{"footprint_km": 300, "position_error_m": 3000, "gnss_outage": 0.5, "carrier_ghz": 30},
    "link_fn": lambda x_km, y_km, draw: (30, 0, 0),
    **{"root_index": 5, "beams": 3, "lit_beams": 1, "beam_loads": (1, 9), "hot_spot_share": 0.9},
    **{"hot_spot_ms": 50, "beam_isolation_db": 0, "two_step_preambles": 9, "two_step": 0.2},
    **{"msga_units": 2, "two_step_attempts": 1},
    **{"resources": 20, "replicas": 2, "max_replicas": 3, "replica_ms": 9, "min_snr_db": 19},
    **{"cancellation_rounds": 2, "propagation": "rural", "energy_scale_mj": 9},
    **{"tx_power_mw": 9, "rx_power_mw": 9, "idle_power_mw": 9, "sleep_power_mw": 9},
    **{"gnss_fix_mj": 9, "battery_wh": 9},
}
# The waveform depends on every receiver setting, and this detector needs no training.
WAVEFORM = {"detector": "threshold", "phy": "waveform", "snr_db": -24, "arrivals": 70}
IDEAL = {"detector": "ideal", "preambles": 12, "arrivals": 30}
ALL_OPTIONS = IDEAL | {"step3_receiver": "sic", "harq_failure_probability": 0.2, "max_grants": 9}
WITH_POSITIONS = IDEAL | {
    **{"footprint_km": 50, "position_error_m": 900, "beams": 2, "beam_loads": "hot-spot"},
    **{"two_step_preambles": 4, "arrivals": 6, "carrier_ghz": 100},
}
WITH_ORBITS = IDEAL | {"orbits": "sparse", "orbit_speedup": 4_000, "arrivals": 0.05}
SMALL_IOT = {"resources": 8, "arrivals": 2, "orbits": None}
IOT_CONTEXTS = [
    SMALL_IOT | {"step3_receiver": "sic", "propagation": "urban"},
    SMALL_IOT | {"arrivals": 1, "devices": 5, "battery_wh": 2},
    {"resources": 4, "devices": 5, "slot_ms": 40, "period_ms": 800, "orbit_speedup": 1_000},
]
# For each id, the base settings to which each change is applied. Later contexts cover the settings
# that were rejected, ineffective or absent in earlier ones.
CONTEXTS = {
    LEO: [WAVEFORM, ALL_OPTIONS, WITH_POSITIONS, WITH_ORBITS],
    LEO_UE: [
        IDEAL,
        IDEAL | {"detector": "singles"},
        IDEAL | {"station": True, "controls": "backoff"},
    ],
    CONSTELLATION: [
        IDEAL | {"background": (0, 5)},
        IDEAL | {"detector": "singles", "max_attempts": 1},
    ],
    MIMO: [{}, {"station": True, "controls": "retry"}],
    MIMO_BS: [{}],
    IOT: [SMALL_IOT | {"barring_ms": 2000}, *IOT_CONTEXTS],
    IOT_UE: IOT_CONTEXTS,
    CHANNEL: [
        {"nodes": (2, 5), "traffic": "poisson", "arrivals": 1},
        {"nodes": (2, 5), "traffic": "periodic", "period_ms": 40},
        {"nodes": (2, 5), "traffic": "events", "event_rate_hz": 2000},
    ],
}


def generate_outputs(env_id, settings):
    """Yield the exact result of each step of an episode, then the metrics of a rollout."""
    env = (raenv.batched_env if settings.get("station") else gym.make)(env_id, **settings)
    env.action_space.seed(0)
    env.reset(seed=0)
    for _ in range(1000 if env_id in UE_IDS and not settings.get("station") else 60):
        observation, *step_results = env.step(env.action_space.sample())
        yield repr(
            (
                np.hstack([*map(np.ravel, observation)]).tobytes(),
                step_results,
                env.unwrapped.metrics(),
            )
        )
        if np.any(step_results[1:3]):
            break
    if not settings.get("station"):
        agent = "sucre" if env_id == MIMO_BS else "random"
        simulator = run_rollout(raenv.make_agent(agent, env), [0], range(30), log=True)
        ues = env.unwrapped.task.record_columns(simulator.counts.get_finished_ues(0)["ue"])
        yield repr((simulator.counts.compute_metrics(0), ues))


def test_contexts_cover_every_id():
    assert set(IDS) == set(raenv.TASKS) <= set(CONTEXTS)


@pytest.mark.slow
@pytest.mark.usefixtures("coarse_tables")
@pytest.mark.filterwarnings("ignore:With these settings")
@pytest.mark.parametrize("env_id", CONTEXTS)
def test_every_setting_has_an_effect_or_is_rejected(env_id):
    scenario = {MIMO: "mimo-crowded", MIMO_BS: "mimo-crowded", CHANNEL: "channel-ack"}
    alternatives = ALTERNATIVE_VALUES | {
        "controls": "barring",
        "scenario": scenario.get(env_id, "leo-small"),
    }
    effective, ignored = set(), set()
    for base in CONTEXTS[env_id]:
        (baseline,) = itertools.tee(generate_outputs(env_id, base), 1)
        for name, current_value in make_task(env_id, base).settings:
            alternative = (
                not current_value if isinstance(current_value, bool) else alternatives[name]
            )
            if alternative == current_value or name in effective:
                continue
            pairs = itertools.zip_longest(
                copy.copy(baseline), generate_outputs(env_id, base | {name: alternative})
            )
            try:
                (
                    effective if any(expected != actual for expected, actual in pairs) else ignored
                ).add(name)
            except raenv.UsageError as error:
                assert name in str(error)
    assert sorted(ignored - effective) == []
