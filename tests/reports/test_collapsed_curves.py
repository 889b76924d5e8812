"""A collapsed scheme leaves the other curves distinguishable."""

import pandas as pd
import pytest

import raenv

TABLE = pd.DataFrame(
    {
        "agent": ["conventional", "p-star", "PPO"] * 2,
        "arrivals": [20, 20, 20, 40, 40, 40],
        "delay_ms": [34, 31, 30, 412.3, 51, 46],
        "delay_ms_ci": 0.2,
        "collapsed": [False, False, False, True, False, False],
        "trained_with": ["", "", "arrivals=40", "", "", ""],
    }
)


def test_axis_covers_stable_points_and_prints_collapsed_value():
    axes = raenv.plot(TABLE, "delay_ms").axes[0]
    bottom, top = axes.get_ylim()
    assert 25 < bottom < 30
    assert 51 < top < 56
    assert "↑412§" in [text.get_text() for text in axes.texts]


@pytest.mark.parametrize("log", [False, True])
def test_explicit_scale_covers_every_point(log):
    assert raenv.plot(TABLE, "delay_ms", log=log).axes[0].get_ylim()[1] > 412


def test_footnote_letter_has_brackets():
    footnote = raenv.plot(TABLE, "delay_ms").axes[0].texts[-1].get_text()
    assert "[a] trained with arrivals=40" in footnote
