"""Publication formatting of figures and LaTeX tables."""

import itertools
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import CONSTELLATION, LEO, LEO_UE, MIMO, MIMO_BS, make_constant_station_policy
from matplotlib.colors import to_rgb

import raenv
from raenv.reports.styles import assign_styles
from raenv.reports.tables import DISPLAY_NAMES

NAMES = ["p-star", "dcra", "$P^*$ with $\\beta_2$", "from $5 to $6", "$\\input{x}$"]


def make_table(names=NAMES):
    rows = [
        (name, load, 20 * load**n, 3e-5 * (n + 1))
        for n, name in enumerate(names)
        for load in (2, 4)
    ]
    frame = pd.DataFrame(rows, columns=["agent", "arrivals", "delay_ms", "failure_rate"])
    return frame.assign(delay_ms_ci=0.5, failure_rate_ci=4e-6)


def get_line_styles(figure):
    lines = figure.axes[0].lines
    return {
        line.get_label(): (line.get_marker(), line.get_color(), str(line._unscaled_dash_pattern))
        for line in lines
    }


def test_figure_has_column_width_and_no_type_3_font(tmp_path):
    figure = raenv.plot(make_table(), "delay_ms")
    figure.savefig(tmp_path / "figure.pdf")
    assert b"/Type3" not in (tmp_path / "figure.pdf").read_bytes()
    assert (
        figure.get_figwidth(),
        raenv.plot(make_table(), "delay_ms", width="page").get_figwidth(),
    ) == (3.5, 7.16)
    assert list(get_line_styles(figure)) == [
        "$P^*$",
        "DCRA",
        NAMES[2],
        r"from \$5 to \$6",
        r"\$\input{x}\$",
    ]


def test_line_styles_are_distinct_in_greyscale_and_stable_across_subsets():
    names = ["conventional", "dra", "dcra", "s-ecd", "p-star", "PPO", "mine", "SAC", "pretrained"]
    all_styles, subset_styles = (
        get_line_styles(raenv.plot(make_table(agent_names), "delay_ms"))
        for agent_names in (names, names[2::2])
    )
    assert len({(marker, dash) for marker, _, dash in all_styles.values()}) == len(names)
    assert subset_styles.items() <= all_styles.items()


def test_wide_delay_range_uses_log_axis():
    scales = [
        raenv.plot(make_table(), metric, **options).axes[0].get_yscale()
        for metric, options in (
            ("delay_ms", {}),
            ("failure_rate", {}),
            ("delay_ms", {"log": False}),
        )
    ]
    assert scales == ["log", "linear", "linear"]
    gains = make_table().assign(throughput=make_table()["delay_ms"], throughput_ci=0.5)
    assert raenv.plot(gains, "throughput").axes[0].get_yscale() == "linear"


def test_latex_formats_math_bold_exponents_and_wide_layout(tmp_path):
    long, wide = (raenv.to_latex(make_table(), wide=is_wide) for is_wide in (False, True))
    best = r"{\boldmath$20.0 \pm 0.5$}"
    assert rf"$P^*$ & 2 & {best} & {{\boldmath$(3.0 \pm 0.4) \times 10^{{-5}}$}} \\" in long
    assert rf"$P^*$ & {best} & {best} & " in wide
    assert r"DCRA & $40.0 \pm 0.5$ & $80.0 \pm 0.5$ & $(6.0 \pm 0.4)" in wide
    assert r"{New UEs per slot} & 2 & 4 & 2 & 4" in wide
    assert r"\input" not in long
    assert "bold" not in raenv.to_latex(make_table(), bold=False)
    two_sweep_table = pd.concat(make_table().assign(snr_db=snr_db) for snr_db in (-13, -10))
    if shutil.which("pdflatex"):
        tables = long + wide + raenv.to_latex(two_sweep_table, wide="snr_db")
        (tmp_path / "a.tex").write_text(
            rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}"
        )
        subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, input=b"")


def test_plot_policy_shows_station_action_against_load():
    settings = {"controls": ("probability", "backoff")}
    figure = raenv.plot_policy(
        LEO,
        {"mine": make_constant_station_policy(settings, probability=0.6, backoff_ms=40)},
        **settings,
    )
    probabilities, backoffs = (
        {line.get_label(): line.get_xydata().T for line in axes.lines} for axes in figure.axes
    )
    assert backoffs["mine"][1] == pytest.approx(40)
    assert backoffs["mine"][0][[0, -1]] == pytest.approx([6, 60], abs=4)
    assert probabilities["mine, k = 2"][1] == pytest.approx(0.6, abs=1e-6)
    # At a light load, a preamble of class 2 more often has a single UE, so P* exceeds 0.5.
    p_star = probabilities["$P^*$, k = 2"][1]
    assert p_star[0] > p_star[1] > 0.5
    assert p_star[-1] == pytest.approx(0.5, abs=0.02)


def test_plot_policy_shows_ue_decision_region_with_paper_reference():
    agent_axes, paper_axes, _ = raenv.plot_policy(
        MIMO, {"mine": lambda observations: observations[:, 2] > 0.5}
    ).axes
    assert (agent_axes.get_title(), paper_axes.get_title()) == ("mine", "MLP-SUCRe")
    mesh = agent_axes.collections[0]
    edges, cells = mesh.get_coordinates()[:, 0, 1], mesh.get_array()
    assert (cells[edges[1:] < 0.5].max(), cells[edges[:-1] > 0.5].min()) == (0, 1)
    with pytest.raises(raenv.UsageError, match="root_share"):
        raenv.plot_policy(MIMO, "sucre", y="rootshare")


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [LEO_UE, MIMO_BS, CONSTELLATION])
def test_plot_policy_renders_pretrained_policy(env_id, tmp_path):
    figure = raenv.plot_policy(env_id, "pretrained")
    figure.savefig(tmp_path / "policy.png", dpi=50)
    assert len(figure.axes) > 1


@pytest.mark.slow
def test_decision_region_uses_visited_states():
    mesh = raenv.plot_policy(MIMO, "pretrained", scenario="mimo-mixed").axes[0].collections[0]
    corners, cells = mesh.get_coordinates(), mesh.get_array()
    strengths, shares = corners[0, :-1, 0], corners[:-1, 0, 1]
    columns = cells.T[(strengths > -1.5) & (strengths < 0.5)]
    thresholds = np.array([shares[(column > 0.5).filled(False)].min() for column in columns])
    assert 0.42 < thresholds.min() < thresholds.max() < 0.62
    assert cells.mask.any()


def convert_to_cielab(colour):
    rgb = np.array(to_rgb(colour))
    linear_rgb = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = [
        [0.4339, 0.3762, 0.1899],
        [0.2126, 0.7152, 0.0722],
        [0.0177, 0.1095, 0.8728],
    ] @ linear_rgb
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def test_style_pairs_differ_in_colour_and_marker():
    agent_names = ["ppo", "PPO", "PPO (ours)", "SAC", "DQN", *(f"run-{n}" for n in range(30))]
    for pair in itertools.combinations({*DISPLAY_NAMES, *DISPLAY_NAMES.values(), *agent_names}, 2):
        first_style, second_style = assign_styles(pair).values()
        assert (
            np.linalg.norm(
                convert_to_cielab(first_style.colour) - convert_to_cielab(second_style.colour)
            )
            >= 30
        ), pair
        assert first_style.marker != second_style.marker, pair
    assert assign_styles(["DCRA"])["DCRA"] == assign_styles(["dcra"])["dcra"]


@pytest.mark.parametrize("names", [["dcra"], ["dcra", "p-star", "a long name of my own"]])
@pytest.mark.parametrize("in_panel", [False, True])
def test_legend_of_three_swept_settings_does_not_overlap_axes(names, in_panel):
    swept = pd.concat(
        make_table(names).assign(snr_db=snr_db, max_attempts=limit)
        for snr_db in (-13, -10)
        for limit in (5, 10)
    )
    figure = raenv.plot(swept, "delay_ms", ax=raenv.figure().subplots() if in_panel else None)
    figure.draw_without_rendering()
    legend, data = figure.axes[0].get_legend().get_window_extent(), figure.axes[0].bbox
    assert not legend.overlaps(data)
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert data.height > 1.8 * figure.dpi


@pytest.mark.parametrize(
    ("unsteady", "marks", "caption"),
    [(1, 1, "† not steady"), (5, 0, "5 of 6 points: not steady"), (6, 0, "All points: not steady")],
)
def test_annotation_on_most_points_becomes_caption(unsteady, marks, caption):
    marked = make_table(NAMES[:3]).assign(steady=np.arange(6) >= unsteady)
    axes = raenv.plot(marked, "delay_ms").axes[0]
    *point_labels, footnote = (text.get_text() for text in axes.texts)
    assert point_labels == ["†"] * marks
    assert footnote.startswith(caption)
    assert not any("†" in line.get_label() for line in axes.lines)
