import math
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from element_files import EPOCH, create_satellite, format_json, to_records, write_elements
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from skyfield.api import EarthSatellite, load, wgs84

import raenv
from raenv.orbits.geometry import Site, compute_ecef_states, compute_look_angles
from raenv.orbits.loading import load_orbits
from raenv.orbits.passes import BLOCK_S, compute_passes
from raenv.orbits.schedule import GAP, compute_schedule, find_schedule
from raenv.orbits.search import Passes

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:skyfield")

TIMESCALE = load.timescale(builtin=True)
RADIUS_KM = 6378.137
SITES = st.builds(
    Site,
    st.sampled_from([-90, 0, 90]) | st.floats(-90, 90),
    st.sampled_from([-180, 180]) | st.floats(-180, 180),
)
SHELLS = st.builds(
    raenv.Walker,
    planes=st.just(2),
    satellites_per_plane=st.integers(1, 2),
    altitude_km=st.floats(300, 2000),
    inclination_deg=st.floats(0, 180),
    phasing=st.integers(0, 1),
    pattern=st.sampled_from(["delta", "star"]),
)


def to_skyfield_time(times_s):
    return TIMESCALE.utc(2026, 1, 1, 0, 0, times_s)


def create_shell_satellites(walker):
    count = walker.planes * walker.satellites_per_plane
    return [
        create_satellite(
            altitude_km=walker.altitude_km,
            inclination_deg=walker.inclination_deg,
            node_deg=(180 if walker.pattern == "star" else 360) * plane / walker.planes,
            anomaly_deg=360
            * (index / walker.satellites_per_plane + walker.phasing * plane / count),
        )
        for plane in range(walker.planes)
        for index in range(walker.satellites_per_plane)
    ]


def assert_agrees_with_skyfield(orbits, satellites, site, mask_deg, start_s, end_s):
    """Compare the passes and look angles, and return the number of rises and sets compared."""
    passes = compute_passes(orbits, site, mask_deg, start_s, end_s)
    observer = wgs84.latlon(site.latitude_deg, site.longitude_deg)
    event_count = 0
    for index, satrec in enumerate(satellites):
        satellite = EarthSatellite.from_satrec(satrec, TIMESCALE)
        own = passes.select(passes.satellite == index)
        times, events = satellite.find_events(
            observer, *to_skyfield_time([start_s, end_s]), mask_deg
        )
        events_s = (times - to_skyfield_time(0)) * 86_400
        for event, all_times_s in (0, own.rise_s), (2, own.set_s):
            actual_s = all_times_s[(start_s < all_times_s) & (all_times_s < end_s)]
            np.testing.assert_allclose(actual_s, events_s[events == event], rtol=0, atol=1)
            event_count += len(actual_s)

        # skyfield finds a peak to half a second, in which the elevation can change by 0.5°.
        near_events_s = events_s[:, None] + np.linspace(-0.5, 0.5, 21) * (events == 1)[:, None]
        times_s = np.unique(np.append(np.linspace(start_s, end_s, 5), near_events_s))
        position = (satellite - observer).at(to_skyfield_time(times_s))
        elevation, azimuth, distance, _, _, rate = position.frame_latlon_and_rates(observer)
        angles = compute_look_angles(orbits, site, index, times_s)
        np.testing.assert_allclose(angles.elevation_deg, elevation.degrees, atol=0.1)
        azimuth_errors = (angles.azimuth_deg - azimuth.degrees + 180) % 360 - 180
        np.testing.assert_allclose(azimuth_errors * np.cos(elevation.radians), 0, atol=0.1)
        np.testing.assert_allclose(angles.range_km, distance.km, atol=0.5)
        np.testing.assert_allclose(angles.range_rate_km_per_s, rate.km_per_s, atol=0.01)
        for rise_s, set_s, peak_deg in zip(*own[1:], strict=True):
            if start_s < rise_s and set_s < end_s:
                expected_deg = elevation.degrees[(rise_s < times_s) & (times_s < set_s)].max()
                assert peak_deg == pytest.approx(expected_deg, abs=0.1)
    return event_count


@settings(max_examples=20, deadline=None, derandomize=True)
@given(SHELLS, SITES, st.floats(0, 60), st.floats(-1e6, 1e6))
@example(raenv.Walker(2, 2, 780, 86.4, 1, "star"), Site(90, 0), 8.2, 0)
@example(raenv.Walker(2, 2, 600, 97.8), Site(-90, 180), 30, 0)
@example(raenv.Walker(2, 2, 550, 53, 1), Site(40, -180), 10, 0)
def test_shells_agree_with_skyfield(walker, site, mask_deg, start_s):
    # A pass that peaks at the mask has ill-conditioned times; see test_grazing_pass_is_found.
    nearby = compute_passes(load_orbits(walker), site, mask_deg - 0.02, start_s, start_s + 30_000)
    assume((nearby.max_elevation_deg > mask_deg + 0.02).all())
    satellites = create_shell_satellites(walker)
    assert_agrees_with_skyfield(
        load_orbits(walker), satellites, site, mask_deg, start_s, start_s + 30_000
    )


@pytest.mark.parametrize(
    "elements",
    [
        {"altitude_km": 400, "bstar": 5e-4, "age_days": 2},
        {"altitude_km": 2300, "eccentricity": 0.19, "perigee_deg": 100},
        {"altitude_km": 20_200, "eccentricity": 0.74, "inclination_deg": 63.4, "perigee_deg": 270},
        {"altitude_km": 20_200, "eccentricity": 0.74, "inclination_deg": 63.4, "perigee_deg": 60},
        {"altitude_km": 20_200},
    ],
    ids=["drag", "eccentric", "molniya", "perigee-in-view", "navigation"],
)
def test_element_sets_agree_with_skyfield(tmp_path, elements):
    satellites = [
        create_satellite(**elements),
        create_satellite(2),
        create_satellite(3, node_deg=9),
    ]
    orbits = load_orbits(write_elements(tmp_path, format_json(to_records(satellites))))
    assert assert_agrees_with_skyfield(orbits, satellites[:1], Site(45, 20), 10, 0, 200_000) >= 4


@pytest.mark.parametrize("clearance_deg", [0.002, 0.05])
def test_grazing_pass_is_found(clearance_deg):
    orbits, site = load_orbits(raenv.Walker(1, 1, 550, 53)), Site(50, 0)
    passes = compute_passes(orbits, site, 0, 0, 86_400)
    assert len(passes.rise_s) > 5
    for rise_s, set_s in zip(passes.rise_s, passes.set_s, strict=True):
        times_s = np.arange(rise_s, set_s, 0.05)
        elevations_deg = compute_look_angles(orbits, site, 0, times_s).elevation_deg
        mask_deg = elevations_deg.max() - clearance_deg
        grazing = compute_passes(orbits, site, mask_deg, rise_s, set_s)
        expected_s = times_s[elevations_deg > mask_deg][[0, -1]]
        assert [*grazing.rise_s, *grazing.set_s] == pytest.approx(expected_s, abs=1)


def test_overhead_pass_duration():
    # At the pole the Earth's rotation has no effect. The tolerance allows for the oblateness.
    passes = compute_passes(load_orbits(raenv.Walker(1, 1, 600, 90)), Site(90, 0), 10, 0, 6000)
    orbit_km, mask = RADIUS_KM + 600, math.radians(10)
    central_angle = math.acos(6356.752 * math.cos(mask) / orbit_km) - mask
    expected_s = 2 * central_angle / math.sqrt(398_600.4418 / orbit_km**3)
    assert passes.set_s - passes.rise_s == pytest.approx([expected_s], rel=0.01)
    assert passes.max_elevation_deg == pytest.approx([90], abs=0.01)


def test_mean_number_in_view_over_the_globe():
    orbits, mask = load_orbits(raenv.Walker(5, 8, 1200, 60, 1)), math.radians(10)
    sines, weights = np.polynomial.legendre.leggauss(16)
    in_view = []
    for latitude_deg in np.degrees(np.arcsin(sines)):
        passes = compute_passes(orbits, Site(latitude_deg, 0), 10, 0, 20_000)
        in_view.append((passes.set_s.clip(max=20_000) - passes.rise_s.clip(min=0)).sum() / 20_000)
    central_angle = math.acos(6371 * math.cos(mask) / (RADIUS_KM + 1200)) - mask
    expected = 40 * (1 - math.cos(central_angle)) / 2
    assert weights @ in_view / 2 == pytest.approx(expected, rel=0.01)


def test_geostationary_satellite_never_sets():
    walker = raenv.Walker(1, 1, 35_786, 0)
    position, velocity = compute_ecef_states(load_orbits(walker), 0, 0)
    assert np.linalg.norm(velocity) < 0.005
    longitude_deg = math.degrees(math.atan2(position[1], position[0]))
    (row,) = raenv.find_passes(walker, latitude_deg=0, longitude_deg=longitude_deg).itertuples()
    assert row.rise_time is pd.NaT and row.set_time is pd.NaT and row.max_elevation_deg > 89
    schedule = find_schedule(load_orbits(walker), Site(0, longitude_deg), 10, 0, 100_000)
    assert [list(column) for column in schedule] == [[0], [0], [100_000], [np.inf]]


def test_pass_of_several_days_is_one_row():
    orbits, site = load_orbits(raenv.Walker(1, 1, 30_000, 0)), Site(0, 0)
    passes = compute_passes(orbits, site, 10, 0, 6 * 86_400)
    assert (passes.set_s - passes.rise_s).max() > 86_400 + BLOCK_S
    times_s = np.arange(0, 6 * 86_400, 600)
    in_view = ((passes.rise_s < times_s[:, None]) & (times_s[:, None] < passes.set_s)).sum(axis=1)
    expected = compute_look_angles(orbits, site, 0, times_s).elevation_deg > 10
    np.testing.assert_array_equal(in_view, expected)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0, 2 * BLOCK_S) | st.just(BLOCK_S), st.floats(0, BLOCK_S))
def test_passes_do_not_depend_on_the_interval(start_s, duration_s):
    orbits, site = load_orbits("iridium"), Site(70, 0)
    start_s, end_s = round(start_s), round(start_s) + duration_s
    expected = compute_passes(orbits, site, 10, -1000, 3 * BLOCK_S).select_overlapping(
        start_s, end_s
    )
    np.testing.assert_array_equal(compute_passes(orbits, site, 10, start_s, end_s), expected)
    table = raenv.find_passes(
        "iridium",
        latitude_deg=70,
        longitude_deg=0,
        start_time=EPOCH + timedelta(seconds=start_s),
        duration_s=duration_s,
    )
    assert list(table) == ["satellite", "rise_time", "set_time", "max_elevation_deg"]
    assert list(table.satellite) == [orbits.names[index] for index in expected.satellite]
    for times, expected_s in (table.rise_time, expected.rise_s), (table.set_time, expected.set_s):
        np.testing.assert_allclose((times - EPOCH).dt.total_seconds(), expected_s, atol=0.001)


@pytest.mark.parametrize("start_time", ["1990-01-01", "2080-06-01"])
def test_walker_shell_is_valid_at_any_time(start_time):
    site = {"latitude_deg": 50, "longitude_deg": 0}
    expected_count = len(raenv.find_passes("sparse", **site))
    actual_count = len(raenv.find_passes("sparse", **site, start_time=start_time))
    assert actual_count == pytest.approx(expected_count, rel=0.1)


def test_interval_in_a_gap_has_no_rows():
    table = raenv.find_passes(
        raenv.Walker(1, 1, 600, 90), latitude_deg=90, longitude_deg=0, duration_s=60
    )
    assert table.shape == (0, 4)


def test_site_that_is_never_covered_is_an_error():
    message = r"latitude_deg=80, longitude_deg=5 is never covered.*elevation_deg=10.*53.0°"
    with pytest.raises(raenv.UsageError, match=message):
        raenv.find_passes(raenv.Walker(1, 1, 550, 53), latitude_deg=80, longitude_deg=5)


def make_passes(intervals):
    rises_s, sets_s = np.array(sorted(intervals), float).reshape(-1, 2).T
    return Passes(np.arange(len(rises_s)), rises_s, sets_s, np.zeros(len(rises_s)))


def test_satellite_serves_until_it_sets():
    passes = make_passes([(-5, 10), (2, 30), (4, 12), (20, 25), (50, 60), (110, 120)])
    schedule = compute_schedule(passes, 0, 100)
    assert list(zip(*schedule, strict=True)) == [
        (0, 0, 10, 10),
        (1, 10, 30, 30),
        (GAP, 30, 50, 50),
        (4, 50, 60, 60),
        (GAP, 60, 100, 110),
    ]
    assert schedule.coverage == pytest.approx(0.4)
    assert schedule.mean_wait_s == pytest.approx((20**2 + 50**2 - 10**2) / 200)


@given(st.lists(st.tuples(st.integers(-20, 120), st.integers(1, 30)), max_size=12))
def test_schedule_matches_a_simulation_by_seconds(rises_and_lengths):
    intervals = [(rise, rise + length) for rise, length in rises_and_lengths]
    passes = make_passes([*intervals, (130, 131)])
    schedule = compute_schedule(passes, 0, 100)
    serving, expected, waits_s = GAP, [], []
    for time_s in np.arange(100) + 0.5:
        visible = np.flatnonzero((passes.rise_s < time_s) & (time_s < passes.set_s))
        if serving not in visible:
            serving = max(visible, key=passes.set_s.__getitem__, default=GAP)
        expected.append(serving)
        waits_s.append(passes.rise_s[passes.rise_s > time_s][0] - time_s if serving == GAP else 0)
    lengths_s = (schedule.end_s - schedule.start_s).astype(int)
    assert list(schedule.satellite.repeat(lengths_s)) == expected
    assert schedule.coverage == pytest.approx(np.mean(np.array(expected) != GAP))
    assert schedule.mean_wait_s == pytest.approx(np.mean(waits_s))


def test_final_gap_ends_at_the_next_rise():
    orbits, site = load_orbits(raenv.Walker(1, 1, 550, 53)), Site(50, 0)
    passes = compute_passes(orbits, site, 10, 0, 3 * 86_400)
    longest = np.argmax(passes.rise_s[1:] - passes.set_s[:-1])
    start_s, rise_s = passes.set_s[longest], passes.rise_s[longest + 1]
    assert rise_s - start_s > BLOCK_S
    schedule = find_schedule(orbits, site, 10, start_s, start_s + 100)
    assert schedule.mean_wait_s == pytest.approx(rise_s - start_s - 50)
