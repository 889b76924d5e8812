import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, LEO_UE, MIMO, QUICK, record_random_trace
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

import raenv
from raenv.cli.options import parse_assignments, read_settings
from raenv.core.setting_values import is_sequence, to_builtin, to_tuple
from raenv.leo.settings import LeoSettings, SatelliteSettings
from raenv.utils.errors import make_lookup_error, validate_integer


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        (LEO, {"arivals": 3}, "Did you mean 'arrivals'"),
        (LEO, {"arrivals": -1}, "arrivals=-1.* 0 to 100,000"),
        (LEO, {"arrivals": np.nan}, "arrivals=nan"),
        (LEO, {"arrivals": (30, 10)}, "low to high"),
        (LEO, {"preambles": 10**9}, "preambles=1000000000.* 1 to 10,000"),
        (LEO, {"antennas": 2.5}, "antennas=2.5"),
        (LEO, {"channel": "tdl-e"}, "Did you mean 'tdl-"),
        (LEO, {"detector": "cn"}, "Did you mean 'cnn'"),
        (LEO, {"traffic": "poison"}, "Did you mean 'poisson'"),
        (LEO, {"controls": "baring"}, "Did you mean 'barring'"),
        (LEO, {"scenario": "leo-brust"}, "Did you mean 'leo-burst'"),
        (LEO, {"scenario": "mimo-small"}, "is for CrowdedMimo-v0"),
        (LEO_UE, {"scenario": "leo-burst"}, "is for LeoRach-v0"),
        (LEO, {"burst_ues": 10}, "burst_ues=10 has no effect"),
        (LEO, {"altitude_km": 500, "rtt_ms": 5}, "altitude_km=500 has no effect"),
        (LEO, {"barring_ms": 5}, "barring_ms=5 has no effect"),
        (LEO, {"traffic": "burst", "arrivals": 5}, "arrivals=5 has no effect"),
        (LEO, {"preambles": 200, "roots": 1}, "at least 2 roots"),
        (LEO, {"zc_length": 840}, "prime"),
        (LEO, {"controls": "backoff", "backoff_ms": 25}, "indicator values"),
        (MIMO, {"interference": False, "neighbor_ues": 3}, "neighbor_ues=3 has no effect"),
        (MIMO, {"inactive_ues": 10**9}, "at most 100,000"),
        (MIMO, {"max_attempts": 0}, "max_attempts=0.* 1 to 1,000"),
        (LEO, {"arrivals": (5, -1)}, r"arrivals=\[5, -1\].* 0 to 100,000"),
        (LEO, {"traffic": "BURST", "burst_ues": 5}, "Did you mean 'burst'"),
        (LEO, {"grants": 5}, "grants=5.* 1 to 4"),
        (LEO, {"controls": "grants", "probability": "pstar"}, "Did you mean 'p-star'"),
        (LEO, {"controls": "grants", "probability": [2] * 6}, "0 to 1"),
        (LEO, {"arrivals": True}, "arrivals=True.* not take True or False"),
        (LEO, {"arrivals": (np.False_, 5)}, "not take True or False"),
        (MIMO, {"interference": 1}, "interference=1.* takes True or False"),
        (LEO, {"contention_timer_ms": 0}, "No Step 4 can arrive in time"),
        (LEO, {"detection_ms": 50}, "No RAR can arrive in time.* rar_window_ms=10"),
        (LEO, {"antennas": 256, "cyclic_shift": 419}, "at most 8,192"),
        (LEO, {"traffic_ms": 100}, "traffic_ms=100 has no effect"),
        (LEO, {"traffic": abs, "traffic_ms": 9, "episode_slots": 5}, "beside traffic_ms"),
        (LEO, {"traffic": [0, 5], "arrivals": 5}, "no effect with a trace"),
        (
            LEO,
            {"pilots": 4},
            "pilots is a setting of CrowdedMimo-v0 and CrowdedMimoBs-v0, not of LeoRach-v0",
        ),
        (
            LEO_UE,
            {"controls": "grants"},
            "a setting of LeoRach-v0, CrowdedMimoBs-v0 and LeoIot-v0, not of LeoRachUe-v0",
        ),
    ],
)
def test_invalid_setting_is_named_in_error(env_id, settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(env_id, **settings)


def test_unknown_name_suggests_closest_match():
    with pytest.raises(raenv.UsageError, match="Did you mean 'LeoRach-v0'"):
        raenv.make_sb3_env("LeoRach")
    with pytest.raises(raenv.UsageError, match="Did you mean 'p-star'"):
        raenv.compare(LEO, "pstar")
    with pytest.raises(raenv.UsageError, match="'sucre' is for CrowdedMimo-v0"):
        raenv.compare(LEO, "sucre")


def test_oversized_batch_is_rejected():
    with pytest.raises(raenv.UsageError, match="65,536"):
        gym.make_vec(LEO, 10**6)
    with pytest.raises(raenv.UsageError, match="in flight"):
        gym.make_vec(LEO, 60_000, arrivals=100_000)


def test_numpy_values_are_accepted_as_numbers_and_lists():
    env = gym.make(LEO, arrivals=np.array([5, 9]), preambles=np.int32(50), backoff_ms=np.float32(0))
    assert np.array_equal(
        record_random_trace(env, 30, seed=0),
        record_random_trace(gym.make(LEO, arrivals=(5, 9), preambles=50, backoff_ms=0), 30, 0),
    )
    options = QUICK | {"seeds": np.arange(2), "slots": np.int64(20)}
    table = raenv.compare(LEO, "p-star", sweep={"arrivals": np.array([1, 2])}, **options)
    assert list(table["arrivals"]) == [1, 2]


def test_user_settings_override_scenario():
    settings = gym.make(
        LEO, scenario="leo-burst", burst_ues=7, controls="probability"
    ).unwrapped.settings
    assert (settings.traffic, settings.burst_ues, settings.controls) == (
        "burst",
        7,
        ("probability",),
    )


def test_settings_are_frozen():
    with pytest.raises(ValueError, match="frozen"):
        gym.make(LEO).unwrapped.settings.arrivals = 3


@given(preambles=st.integers(-20_000, 20_000))
def test_settings_constructor_validates_bounds(preambles):
    if 1 <= preambles <= 10_000:
        assert LeoSettings(preambles=preambles).preambles == preambles
    else:
        with pytest.raises(raenv.UsageError, match=f"preambles={preambles} .* 1 to 10,000"):
            LeoSettings(preambles=preambles)


def test_settings_constructor_validates_combinations():
    with pytest.raises(raenv.UsageError, match="prime"):
        LeoSettings(zc_length=840)
    assert SatelliteSettings(scenario="leo-burst").traffic == "burst"
    assert LeoSettings(detection_ms=9, contention_timer_ms=1).rar_window_ms == 10


def test_any_sequence_or_mapping_is_accepted():
    config = OmegaConf.create({"arrivals": [10, 20], "controls": ["grants"]})
    assert to_builtin(config) == {"arrivals": (10, 20), "controls": ("grants",)}
    assert to_tuple(config.arrivals) == SatelliteSettings.build(config).arrivals == (10, 20)
    assert not any(map(is_sequence, ("ab", config, np.array(3), np.float32(3))))
    table = raenv.compare(LEO, "p-star", sweep=OmegaConf.create({"arrivals": [10, 20]}), **QUICK)
    assert list(table["arrivals"]) == [10, 20]


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("sic", "sic_residue"),
        ("fic", None),
        ("callback", None),
        ("snr", "snr_db"),
        ("Backof_ms", "backoff_ms"),
    ],
)
def test_only_close_match_is_suggested(typed, nearest):
    message = str(make_lookup_error("setting", typed, LeoSettings.model_fields))
    assert f"Did you mean {nearest!r}" in message if nearest else "Did you" not in message


@pytest.mark.parametrize("value", [True, np.True_, 1.0, np.arange(2)])
def test_non_integer_is_rejected(value):
    with pytest.raises(raenv.UsageError, match="must be an integer"):
        validate_integer("seeds", value, 0, 9)


@pytest.mark.parametrize("value", ["10,000,20,000", "10,000", "[1,050, 2,050]", "0,05"])
def test_comma_inside_number_is_rejected(value):
    with pytest.raises(raenv.UsageError, match="commas separate values"):
        parse_assignments([f"inactive_ues={value}"], "--sweep")


@given(st.lists(st.integers(0, 10**6) | st.floats(0, 1), min_size=2, max_size=5))
def test_command_line_list_is_parsed(values):
    assert parse_assignments([f"x={','.join(map(str, values))}"], "--sweep") == {"x": values}


@pytest.mark.parametrize(
    ("heading", "used"),
    [("hyperparameters", "sweep"), ("hyperparameters", ""), ("sweep", "hyperparameters")],
)
def test_setting_under_wrong_toml_table_is_rejected(heading, used, tmp_path):
    (tmp_path / "a.toml").write_text(f"[{heading}]\narrivals = 5")
    with pytest.raises(raenv.UsageError, match=rf"arrivals is under \[{heading}\]"):
        read_settings(LEO, None, tmp_path / "a.toml", used)


def test_one_config_file_supports_compare_and_train(tmp_path):
    config, trace = tmp_path / "a.toml", tmp_path / "t.csv"
    trace.touch()
    config.write_text("snr_db = 0\n[sweep]\ntraffic = ['t.csv']\n[hyperparameters]\ngamma = 0.5")
    assert read_settings(LEO, None, config, "sweep") == ({"snr_db": 0}, {"traffic": [str(trace)]})
    with pytest.warns(UserWarning, match="does not take traffic"):
        assert read_settings(LEO, None, config, "hyperparameters")[1] == {"gamma": 0.5}


def test_quoted_numbers_are_converted():
    settings = gym.make(LEO, arrivals="30", backoff_ms="12.5").unwrapped.settings
    assert (settings.arrivals, settings.backoff_ms) == (30, 12.5)
