import copy
import json
import pickle
import re
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from element_files import (
    EPOCH,
    create_satellite,
    format_csv,
    format_json,
    format_tle,
    format_xml,
    to_records,
    write_elements,
)
from hypothesis import given
from hypothesis import strategies as st
from sgp4.io import fix_checksum

import raenv
from raenv.orbits.formats import parse_entries
from raenv.orbits.geometry import Site
from raenv.orbits.loading import load_orbits
from raenv.orbits.passes import compute_passes
from raenv.utils.times import parse_time

SATELLITES = [
    create_satellite(5, node_deg=10, anomaly_deg=20, perigee_deg=30, eccentricity=0.01, bstar=1e-4),
    create_satellite(123_456, altitude_km=1200, inclination_deg=98, bstar=-2e-5, age_days=0.25),
    create_satellite(99_999, inclination_deg=70, node_deg=300, age_days=-0.5),
]
TLE, RECORDS = format_tle(SATELLITES), to_records(SATELLITES)
TLE_LINES = TLE.splitlines()
NAMES = ("SAT 5", "SAT 123456", "SAT 99999")
SITE = {"latitude_deg": 50, "longitude_deg": 0}


def change_records(**fields):
    return [RECORDS[0] | fields, *RECORDS[1:]]


def replace_tle_line(index, line):
    return "\n".join([*TLE_LINES[:index], line, *TLE_LINES[index + 1 :]])


FILES = {
    "tle": TLE,
    "tle-crlf-padded": "".join(f"{line:24}\r\n" for line in TLE_LINES),
    "tle-zero-prefix": TLE.replace("SAT", "0 SAT"),
    "csv": format_csv(RECORDS),
    "csv-bom": "\ufeff" + format_csv(RECORDS),
    "csv-concatenated": format_csv(RECORDS[:1]) + format_csv(RECORDS[1:]),
    "csv-no-break-space": format_csv(RECORDS).replace("SAT ", "SAT\xa0"),
    "json": format_json(RECORDS),
    "json-strings": format_json([{k: str(v) for k, v in row.items()} for row in RECORDS]),
    "json-epoch-with-zone": format_json(change_records(EPOCH="2026-01-01T00:00:00Z")),
    "json-epoch-without-fraction": format_json(change_records(EPOCH="2026-01-01T00:00:00")),
    "json-nine-digit-number": format_json(change_records(NORAD_CAT_ID=799_500_001)),
    "json-no-object-id": format_json(change_records(OBJECT_ID=None)),
    "xml": format_xml(RECORDS),
    "xml-namespace": format_xml(RECORDS, 'xmlns="urn:ccsds:schema:ndmxml"'),
}


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_formats_give_same_passes(tmp_path, text):
    expected = compute_passes(load_orbits(write_elements(tmp_path, TLE)), Site(50, 0), 10, 0, 4e4)
    orbits = load_orbits(write_elements(tmp_path, text))
    assert (orbits.names, orbits.epoch) == (NAMES, EPOCH)
    assert orbits.altitudes_km == pytest.approx([600, 1200, 600], abs=0.001)
    assert set(expected.satellite) == {0, 1, 2}
    np.testing.assert_allclose(compute_passes(orbits, Site(50, 0), 10, 0, 4e4), expected, atol=0.01)


def test_tle_without_names_uses_decoded_catalogue_numbers(tmp_path):
    assert "1 C3456U" in TLE
    path = write_elements(tmp_path, re.sub("SAT.*\n", "", TLE))
    assert load_orbits(path).names == ("5", "123456", "99999")


@given(st.sampled_from([1, 2]), st.integers(0, 68), st.sampled_from([*"0179 -.Ox", "", "00"]))
def test_garbled_tle_is_rejected_or_harmless(index, column, replacement):
    line = TLE_LINES[index]
    text = replace_tle_line(index, line[:column] + replacement + line[column + 1 :])
    try:
        entries = parse_entries(text)
    except raenv.UsageError as error:
        assert re.match(r"line [23] ", str(error))
    else:
        assert entries == parse_entries(TLE)


INVALID_FILES = {
    "it has no element sets": "\n",
    "line 2 is .*expected line 1 of a TLE": "<html>".join(["Error\n", "\n"]),
    "line 3 is corrupt.*checksum": replace_tle_line(2, TLE_LINES[2].replace("53.0", "54.0")),
    "line 9 is ''; expected line 2": "\n".join(TLE_LINES[:-1]),
    "line 3 has the catalogue number C3456; expected 00005": replace_tle_line(2, TLE_LINES[5]),
    "line 3 is .*expected line 2": replace_tle_line(2, fix_checksum(TLE_LINES[2][:40])),
    "record 1: it lacks BSTAR": format_json(change_records(BSTAR=None)),
    "record 1 is 5; expected an OMM object": "[5]",
    "record 1: ECCENTRICITY=nan must be": format_json(change_records(ECCENTRICITY=np.nan)),
    "line 2: INCLINATION='53,0' must be a number": format_csv(change_records(INCLINATION="53,0")),
    "line 2: EPOCH='52:48.5' must be": format_csv(change_records(EPOCH="52:48.5")),
    "must have hours, minutes and seconds": format_csv(change_records(EPOCH="2026-01-01 04:52")),
    "line 1 is .*separated by commas": format_csv(RECORDS).replace(",", ";"),
    "line 4 has 20 cells; expected 21": format_csv(RECORDS).rpartition(",")[0],
    "segment 1: TIME_SYSTEM='TAI' must be 'UTC'": format_xml(change_records(TIME_SYSTEM="TAI")),
    "not valid OMM: .*line 2": format_xml(RECORDS)[:-10],
    "not valid OMM: .*line 1": format_json(RECORDS)[:-10],
    "no usable element set": format_tle([create_satellite(altitude_km=-100)]),
}


@pytest.mark.parametrize(("message", "text"), INVALID_FILES.items(), ids=range(len(INVALID_FILES)))
def test_invalid_file_error_names_cause(tmp_path, message, text):
    with pytest.raises(raenv.UsageError, match=f"elements.txt: .*{message}"):
        load_orbits(write_elements(tmp_path, text))


@pytest.mark.parametrize(
    ("unusable", "message"),
    [
        (
            [
                create_satellite(7, altitude_km=-100),
                create_satellite(8, altitude_km=200, bstar=0.1),
            ],
            "2 objects that SGP4 cannot propagate: SAT 7, SAT 8",
        ),
        ([create_satellite(7, age_days=100)], "1 object with an epoch over 30 days"),
        ([create_satellite(5, age_days=3)], "1 object as duplicates"),
    ],
)
def test_unusable_objects_are_left_out_and_counted(tmp_path, unusable, message):
    expected = load_orbits(write_elements(tmp_path, TLE))
    with pytest.warns(UserWarning, match=f"Left out {message}"):
        assert load_orbits(write_elements(tmp_path, TLE + format_tle(unusable))) == expected


def test_object_that_decays_later_is_left_out_then(tmp_path):
    decaying = create_satellite(7, altitude_km=250, bstar=0.003)
    path = write_elements(tmp_path, TLE + format_tle([decaying]))
    assert "SAT 7" in set(raenv.find_passes(path, **SITE).satellite)
    with pytest.warns(UserWarning, match="Left out 1 object .* requested time: SAT 7"):
        assert set(raenv.find_passes(path, **SITE, start_time="2026-01-25").satellite) == set(NAMES)


def test_orbits_are_compared_by_content_and_restored_without_the_file(tmp_path):
    path = write_elements(tmp_path, TLE)
    orbits = load_orbits(path)
    assert load_orbits(path) is orbits
    assert load_orbits(write_elements(tmp_path, format_tle(SATELLITES[:2]))) != orbits
    path.unlink()
    for original in orbits, load_orbits("sparse"):
        restored = load_orbits(json.loads(json.dumps(original.to_dict())))
        assert len({original, restored, copy.deepcopy(original)}) == 1
        assert pickle.loads(pickle.dumps(original)) == original


@pytest.mark.parametrize(
    ("preset", "expected_count", "expected_altitude_km"),
    [
        ("starlink", 1584, 550),
        ("kuiper", 1156, 630),
        ("oneweb", 588, 1200),
        ("iridium", 66, 780),
        ("sparse", 24, 600),
    ],
)
def test_preset_size_and_altitude(preset, expected_count, expected_altitude_km):
    assert load_orbits(preset).altitudes_km == pytest.approx(
        [expected_altitude_km] * expected_count
    )


def test_preset_equals_its_walker_and_dict():
    arguments = {"planes": 4, "satellites_per_plane": 6, "altitude_km": 600, "pattern": "star"}
    arguments["inclination_deg"] = 97.8
    assert load_orbits("sparse") == load_orbits(arguments) == load_orbits(raenv.Walker(**arguments))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("starlnk", "neither a file nor a preset.*Did you mean 'starlink'"),
        (3, "orbits=3 must be a path"),
        ({"planes": 3}, "lacks Walker's satellites_per_plane, altitude_km, inclination_deg"),
        ({"altitude": 3}, "Did you mean 'altitude_km'"),
    ],
)
def test_invalid_value_error_names_cause(value, message):
    with pytest.raises(raenv.UsageError, match=message):
        load_orbits(value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 6, 600, 53), "planes=0"),
        ((4, 6.5, 600, 53), "satellites_per_plane=6.5"),
        ((4, 6, 600_000, 53), "altitude_km=600000"),
        ((4, 6, 600, np.nan), "inclination_deg=nan"),
        ((4, 6, 600, 53, 4), "phasing=4 must be an integer from 0 to 3"),
        ((4, 6, 600, 53, 0, "polar"), "Unknown pattern 'polar'"),
    ],
)
def test_invalid_walker_error_names_parameter(arguments, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.Walker(*arguments)


@pytest.mark.parametrize(
    "value",
    [
        *("2026-01-28", "2026-01-28T00:00Z", "2026-01-28 01:00:00+01:00"),
        *(date(2026, 1, 28), datetime(2026, 1, 28), pd.Timestamp("2026-01-28")),
        datetime(2026, 1, 27, 19, tzinfo=timezone(timedelta(hours=-5))),
        np.datetime64("2026-01-28T00:00", "ns"),
    ],
)
def test_time_is_converted_to_utc(value):
    assert parse_time(value).isoformat() == datetime(2026, 1, 28, tzinfo=UTC).isoformat()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start_time": "2026-03-02"}, "start_time=2026-03-02.* 61.0 days from the epoch.*01-01"),
        ({"start_time": "2025-01-01"}, "365.0 days from the epoch"),
        ({"duration_s": 40 * 86_400}, "40.0 days from the epoch"),
        ({"start_time": "28/01/2026"}, "start_time='28/01/2026' must be a datetime or ISO 8601"),
        ({"start_time": 20260128}, "start_time=20260128 must be"),
        ({"start_time": pd.NaT}, "start_time=NaT must be"),
        ({"latitude_deg": 120}, "latitude_deg=120 must be a number from -90 to 90"),
        ({"longitude_deg": "0"}, "longitude_deg='0'"),
        ({"duration_s": -1}, "duration_s=-1"),
        ({"elevation_deg": 91}, "elevation_deg=91"),
    ],
)
def test_invalid_query_error_names_parameter(tmp_path, arguments, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.find_passes(write_elements(tmp_path, TLE), **SITE | arguments)
