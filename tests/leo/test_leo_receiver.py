import itertools
import runpy

import numpy as np
import pytest
import torch
from helpers import LEO, get_agent_scores
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import raenv
from raenv.core.lookup import make_task
from raenv.leo.channel import PROFILES
from raenv.leo.detection import load_detector
from raenv.leo.detectors import bundled_files, networks, tables
from raenv.leo.detectors.fast_layers import build_fast_network
from raenv.leo.detectors.learned import CnnDetector, TrainedDetector
from raenv.leo.detectors.networks import SetNet, build_paper_cnn
from raenv.leo.detectors.recipes import TRAINING_SNRS_DB, Recipe
from raenv.leo.settings import LeoSettings
from raenv.leo.waveform import Receiver, generate_zadoff_chu
from raenv.utils.torch_tools import run_network, use_seed

FEW_ANTENNAS = {"antennas": 2, "snr_db": -4}  # the signal then takes a quarter of the time


def make_receiver(**settings):
    return Receiver(LeoSettings.build(settings))


def count_parameters(network):
    return sum(weights.numel() for weights in network.parameters())


@given(roots=st.lists(st.integers(1, 138), min_size=2, max_size=2, unique=True))
def test_zadoff_chu_correlations_match_equations_2_and_3(roots):
    first, second = (generate_zadoff_chu(root, 139) for root in roots)

    def compute_correlation(other):
        return np.abs([first @ np.roll(other, -lag).conj() for lag in range(139)]) / 139**0.5

    np.testing.assert_allclose(compute_correlation(second), 1)  # (2)
    np.testing.assert_allclose(
        compute_correlation(first), np.eye(139)[0] * 139**0.5, atol=1e-9
    )  # (3)


def test_fft_correlator_matches_equation_8():
    signal = np.random.default_rng(0).standard_normal((839, 2)) @ [1, 1j]
    direct = [
        signal @ np.roll(generate_zadoff_chu(2, 839), -lag).conj() / 839 for lag in range(839)
    ]
    np.testing.assert_allclose(make_receiver(roots=2).correlate(signal)[1], direct, atol=1e-6)


@pytest.mark.parametrize("channel", PROFILES)
@pytest.mark.parametrize("preambles", [104, 250])
def test_ue_has_unit_power_in_its_zone_only(channel, preambles):
    chosen, rng = np.array([preambles - 3]), np.random.default_rng(0)
    receiver = make_receiver(channel=channel, preambles=preambles)
    power = np.mean([receiver.receive(rng, chosen, 40) ** 2 for _ in range(100)], axis=(0, 2))
    assert power[chosen].sum() == pytest.approx(1, abs=0.1)
    assert np.delete(power.sum(axis=1), chosen).max() < 0.03


@pytest.mark.parametrize("settings", [{}, {"residual_doppler_hz": 250, "power_error_db": 2}])
def test_isolated_zones_match_full_waveform(settings):
    receiver, rng = make_receiver(**settings), np.random.default_rng(0)
    used = np.arange(0, 104, 8)
    full_waveform = np.concatenate(
        [receiver.receive_samples(rng, used.repeat(2), -10)[used] for _ in range(150)]
    )
    isolated = receiver.draw_isolated_zones(rng, 2, 20_000, -10)
    for statistic in (lambda z: z.max(axis=(1, 2)), lambda z: z[:, 0, 5], lambda z: z[:, 1, 0]):
        assert stats.ks_2samp(statistic(full_waveform), statistic(isolated)).pvalue > 0.001


@pytest.mark.parametrize("contenders", [0, 1])
def test_zones_with_neighbours_match_full_waveform(contenders):
    receiver, rng = make_receiver(preamble_tags=True), np.random.default_rng(0)
    measured_zones = np.arange(1, 103, 4)

    def simulate_slot():
        neighbours = measured_zones.repeat(3) + rng.choice([-1, 1], 3 * len(measured_zones))
        return receiver.receive_samples(
            rng, np.append(measured_zones.repeat(contenders), neighbours), -10
        )[measured_zones]

    full_waveform = np.concatenate([simulate_slot() for _ in range(150)])
    isolated, *_, crowded = itertools.islice(
        receiver.iter_zones_by_neighbours(rng, contenders, 20_000, -10), 4
    )
    for lag in range(8):
        assert (
            stats.ks_2samp(full_waveform[..., lag].mean(1), crowded[..., lag].mean(1)).pvalue
            > 0.001
        )
    assert stats.ks_2samp(full_waveform[..., 7].mean(1), isolated[..., 7].mean(1)).pvalue < 1e-9


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preamble_tags": True, "channel": "tdl-b", "delay_spread_ns": 900},
        {"residual_doppler_hz": 250, "preambles": 30},
    ],
)
def test_single_root_pulses_match_full_receiver(settings):
    """Both receivers get the same links, without noise."""
    receiver = make_receiver(**settings)
    for seed, preamble in enumerate((0, 7, receiver.settings.preambles - 1)):
        chosen, rng = np.repeat(preamble, 3), np.random.default_rng(seed)
        links = receiver.draw_links(rng, len(chosen))
        receiver.draw_links = lambda *_, links=links: links
        fast, full_waveform = (
            receive(rng, chosen, 200) for receive in (receiver.receive, receiver.receive_samples)
        )
        np.testing.assert_allclose(fast, full_waveform, atol=1e-5)
        del receiver.draw_links


def test_doppler_phase_is_proportional_to_sample_time():
    receiver, doppler_hz = make_receiver(residual_doppler_hz=250), np.array([-250.0, 0, 31, 250])
    seconds = np.arange(receiver.settings.zc_length) / (839 * 1250)
    expected = np.exp(-2j * np.pi * np.outer(doppler_hz, seconds))
    np.testing.assert_allclose(receiver._compute_doppler_phasors(doppler_hz), expected, atol=1e-6)


def test_single_root_noise_matches_full_receiver():
    receiver, rng, chosen = make_receiver(), np.random.default_rng(0), np.arange(0, 104, 2)
    fast, full_waveform = (
        np.array([receive(rng, chosen, -20) for _ in range(30)])
        for receive in (receiver.receive, receiver.receive_samples)
    )
    for index in (np.s_[:, ::2, 0, 2], np.s_[:, 1::2, 3, 6]):
        assert stats.ks_2samp(fast[index].ravel(), full_waveform[index].ravel()).pvalue > 0.001


@pytest.mark.parametrize(
    ("old", "new", "counts"), [("nn.ReLU()", "nn.Tanh()", True), ("Fig. 5", "Figure 5", False)]
)
def test_cnn_code_edit_invalidates_weights_and_table(old, new, counts, tmp_path, monkeypatch):
    zones, _ = raenv.dataset(LEO, 2_000)
    before = load_detector(LeoSettings())
    predictions, table = (
        before.classify(zones, -10),
        tables.load_detection_table(before, -10)["shares"],
    )

    (edited := tmp_path / "networks.py").write_text(
        CnnDetector.network_source.read_text().replace(old, new)
    )
    monkeypatch.setattr(CnnDetector, "network_source", edited)
    monkeypatch.setattr(networks, "build_paper_cnn", runpy.run_path(str(edited))["build_paper_cnn"])
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))
    monkeypatch.setattr(tables, "measure_table", lambda *_: {"shares": 0 * table})
    trainings = []
    monkeypatch.setattr(CnnDetector, "train", lambda self: trainings.append(self) or before.weights)

    after = load_detector(LeoSettings())
    assert ((after.classify(zones, -10) != predictions).mean() > 0.1) == counts
    assert len(trainings) == counts
    assert (tables.load_detection_table(after, -10)["shares"] != table).any() == counts


@pytest.mark.parametrize(("antennas", "lags"), [(8, 8), (1, 13), (3, 6), (64, 32)])
def test_optimized_network_matches_original(antennas, lags):
    nn = torch.nn
    with use_seed(0):
        zones = torch.rand(50, antennas, lags).numpy()
        other = nn.Sequential(
            nn.Conv1d(antennas, 5, 2, padding=1, dilation=2, padding_mode="circular"),
            nn.Tanh(),
            nn.MaxPool1d(2, ceil_mode=True),
            nn.MaxPool1d(2, stride=1),
        )
        test_networks = build_paper_cnn(antennas, lags, 4), other
    for network in test_networks:
        fast = run_network(build_fast_network(network, (antennas, lags)), zones)
        np.testing.assert_allclose(fast, run_network(network, zones), atol=1e-5)


@pytest.mark.compiled
def test_two_root_table_matches_waveform():
    options = {"preambles": 128, "arrivals": 50, "seeds": 2, "slots": 700, "warmup": 100}
    options |= FEW_ANTENNAS
    waveform, table = (
        get_agent_scores(LEO, "p-star", phy=phy, **options) for phy in ("waveform", "auto")
    )
    for metric in ("delay_ms", "attempts", "throughput", "pusch_utilization", "reward"):
        assert waveform[metric] == pytest.approx(table[metric], rel=0.03)
    assert table["pusch_utilization"] > 0.8  # its CNN is trained with cross-root interference


def test_threshold_detector_meets_false_alarm_and_detection_targets():
    matrix = raenv.confusion("threshold")
    assert matrix[0, 1] == pytest.approx(0.001, abs=0.0004)
    assert matrix[1, 1] > 0.99


@pytest.mark.compiled
def test_threshold_adapts_to_cross_root_interference():
    options = {"arrivals": 20, "seeds": 1, "slots": 200, "warmup": 50} | FEW_ANTENNAS
    one_root, two_roots = raenv.compare(LEO, "conventional", sweep={"roots": [1, 2]}, **options)[
        "pusch_utilization"
    ]
    assert two_roots == pytest.approx(one_root, abs=0.03)


@pytest.mark.parametrize(
    ("antennas", "sizes"),
    [(2, (1940, 2005, 2070, 2135)), (4, (2036, 2101, 2166, 2231)), (8, (2228, 2293, 2358, 2423))],
)
def test_cnn_parameter_count_matches_table_3(antennas, sizes):
    assert (
        tuple(count_parameters(build_paper_cnn(antennas, 8, k + 1)) for k in (3, 4, 5, 6)) == sizes
    )


def measure_accuracy(name):
    zones, classes = raenv.dataset(LEO, 40_000)
    detector = load_detector(LeoSettings.build({"detector": name}))
    return (detector.classify(zones, -10) == classes).mean()


def test_bundled_cnn_accuracy_matches_paper():
    assert measure_accuracy("cnn") == pytest.approx(0.835, abs=0.02)


def test_set_net_is_accurate_small_and_permutation_invariant():
    assert measure_accuracy("set-net") >= 0.87
    network, (zones, _) = SetNet(7), raenv.dataset(LEO, 10)
    assert count_parameters(network) <= 2423
    scores = run_network(network, zones)
    np.testing.assert_allclose(run_network(network, zones[:, ::-1]), scores, atol=1e-5)
    assert run_network(network, zones[:, :3]).shape == scores.shape


@pytest.mark.parametrize("name", ["cnn", "set-net", "threshold", "dra", "dcra"])
def test_bundled_detector_files_match_code(name, monkeypatch):
    """After an edit, run `raenv rebuild NAME`, or `detector-index` if no number changes."""
    monkeypatch.setattr(tables, "load_or_compute_arrays", None)
    monkeypatch.setattr(TrainedDetector, "compute_network_probe", None)  # it would import torch
    matrix = raenv.confusion(name, max_multiplicity=3 if name == "dcra" else 6)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)


def test_bundled_files_depend_on_signal_not_source_text(monkeypatch):
    bundled_file = load_detector(LeoSettings()).get_weights_file()
    monkeypatch.setattr(bundled_files, "hash_signal_code", lambda: "after an edit")
    assert bundled_file.load() is not None
    monkeypatch.setattr(Receiver, "compute_noise_floor", lambda self, snr_db: 1)
    monkeypatch.setattr(
        bundled_files, "_compute_signal_probe", bundled_files._compute_signal_probe.__wrapped__
    )
    assert bundled_file.load() is None


@pytest.mark.compiled
def test_table_for_preamble_tags_is_bundled(monkeypatch):
    monkeypatch.setattr(tables, "load_or_compute_arrays", None)
    assert get_agent_scores(LEO, "s-ecd", seeds=1, slots=50, warmup=0)["throughput"] > 0


@pytest.mark.slow
def test_training_is_deterministic_and_accurate():
    settings = LeoSettings.build({"max_multiplicity": 2})
    detector = CnnDetector(settings, Recipe(8_000, 3, 64, 1e-2))
    detector.weights = detector.train()
    np.testing.assert_equal(detector.train(), detector.weights)
    zones, classes = raenv.dataset(LEO, 3_000, max_multiplicity=2, snr_db=TRAINING_SNRS_DB)
    assert (detector.classify(zones, -10) == classes).mean() > 0.9


def test_weights_key_depends_on_receiver_and_table_key_on_link(monkeypatch):
    monkeypatch.setattr(bundled_files.BundledFile, "load", lambda self: None)
    monkeypatch.setattr(tables, "load_or_compute_arrays", lambda kind, key, make: key)
    monkeypatch.setattr(CnnDetector, "get_cache_key", lambda self: "same")

    def get_cache_keys(**settings):
        detector = CnnDetector(LeoSettings.build(settings))
        return detector._cache_name, tables.load_detection_table(detector, detector.settings.snr_db)

    weights, table = get_cache_keys()
    for change in (
        {"antennas": 4},
        {"max_multiplicity": 3},
        {"channel": "tdl-b"},
        {"cyclic_shift": 13},
    ):
        assert get_cache_keys(**change)[0] != weights
    for change in ({"snr_db": -5}, {"residual_doppler_hz": 9}, {"power_error_db": 1}):
        assert get_cache_keys(**change)[0] == weights
        assert get_cache_keys(**change)[1] != table


@pytest.mark.slow
@pytest.mark.usefixtures("coarse_tables")  # the choice depends on the leakage, which is not sampled
@pytest.mark.parametrize(
    ("settings", "waveform"),
    [
        ({}, False),
        ({"residual_doppler_hz": 10}, False),
        ({"residual_doppler_hz": 250}, True),
        ({"roots": 2}, False),
        ({"delay_spread_ns": 1000}, True),
        ({"preambles": 128, "detector": "ideal"}, False),
        ({"detector": "s-ecd", "preamble_tags": True}, False),
        ({"detector": "s-ecd", "preamble_tags": True, "roots": 2}, True),
        ({"preamble_tags": True, "delay_spread_ns": 2000}, True),
        # The last zone ends one lag before the first begins.
        ({"preamble_tags": True, "zc_length": 137, "preambles": 17}, True),
    ],
)
def test_auto_phy_selects_table_only_where_valid(settings, waveform):
    overrides = {} if settings.get("detector") == "ideal" else FEW_ANTENNAS
    assert make_task(LEO, {"detector": "threshold"} | overrides | settings).is_slow == waveform


@pytest.mark.compiled
@pytest.mark.parametrize(("agent", "arrivals"), [("p-star", 40), ("s-ecd", 20)])
def test_waveform_and_table_metrics_match(agent, arrivals):
    waveform, table = (
        get_agent_scores(LEO, agent, arrivals=arrivals, phy=phy, seeds=3, slots=1000, warmup=100)
        for phy in ("waveform", "table")
    )
    for metric in ("delay_ms", "attempts", "throughput", "pusch_utilization", "reward", "backlog"):
        assert waveform[metric] == pytest.approx(table[metric], rel=0.03)
