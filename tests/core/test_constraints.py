"""The setting `constraints`: its syntax, its errors, and `feasible` in tables."""

import math

import pandas as pd
import pytest
from helpers import CHANNEL, IDS, LEO, MIMO, QUICK
from hypothesis import given, settings
from hypothesis import strategies as st

import raenv
from raenv.cli.options import read_settings
from raenv.cli.output import print_table
from raenv.core.constraints import Constraint, parse_constraint
from raenv.core.lookup import make_task

UTILIZATION = "pusch_utilization>=0.8"


@pytest.mark.parametrize("env_id", IDS)
def test_every_id_parses_constraints(env_id):
    task = make_task(env_id, {"constraints": [" throughput >= .25", "delay_ms<=1e2"]})
    assert task.constraints == (("throughput", ">=", 0.25), ("delay_ms", "<=", 100))
    assert task.settings.serialize_values()["constraints"] == ["throughput>=0.25", "delay_ms<=100"]
    assert make_task(env_id, {"constraints": "attempts<=2"}).constraints == (("attempts", "<=", 2),)
    assert "constraints" not in make_task(env_id, {}).settings.serialize_values()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sampled_from(["<=", ">="]), st.floats(allow_nan=False, allow_infinity=False))
def test_text_round_trips(direction, limit):
    constraint = Constraint("reward", direction, limit)
    assert parse_constraint(str(constraint)) == constraint


@pytest.mark.parametrize(
    ("env_id", "constraints", "message"),
    [
        (LEO, "pusch_utilisation>=0.8", "'pusch_utilisation'. Did you mean 'pusch_utilization'"),
        (LEO, "failure_rate_urgent<=0.1", "Unknown metric 'failure_rate_urgent'"),
        (MIMO, "pusch_utilization>=0.8", "Unknown metric 'pusch_utilization'"),
        (LEO, "blocked_rate<=0.1", "do not measure blocked_rate"),
        (LEO, "delay_p95_ms<=90", "delay_p95_ms is not a ratio of sums"),
        (LEO, "delay_p99.9_ms<=90", "delay_p99.9_ms is not a ratio of sums"),
        (CHANNEL, "fairness>=0.9", "fairness is not a ratio of sums"),
        *(
            (LEO, text, f"constraint {text!r} is malformed")
            for text in ("delay_ms", "delay_ms<50", "delay_ms<=1%", "delay_ms<=nan", "5>=delay_ms")
        ),
        (LEO, ["delay_ms<=1e999"], "is malformed"),
        (LEO, [0.5], "constraint 0.5 is malformed"),
        (LEO, {"delay_ms": 50}, "is malformed"),
        (LEO, ["delay_ms<=50", "delay_ms<=60"], "same metric and direction"),
        (LEO, ["delay_ms<=50", "delay_ms>=60"], "contradict"),
    ],
)
def test_invalid_constraint_is_named(env_id, constraints, message):
    with pytest.raises(raenv.UsageError, match="constraints") as error:
        make_task(env_id, {"constraints": constraints})
    assert message in str(error.value)


def test_satisfaction_allows_the_interval_and_requires_a_value():
    lower, upper = Constraint("reward", ">=", 2), Constraint("reward", "<=", 2)
    assert [lower.is_satisfied(value, 0.5) for value in (1.4, 1.5, 9)] == [False, True, True]
    assert [upper.is_satisfied(value, math.nan) for value in (2, 2.1)] == [True, False]
    assert not upper.is_satisfied(math.nan)


def test_command_line_constraints_override_the_config(tmp_path):
    (config := tmp_path / "config.toml").write_text('constraints = ["attempts<=2"]')
    assert read_settings(LEO, None, config)[0] == {"constraints": ["attempts<=2"]}
    values, _ = read_settings(
        LEO, None, config, constraints=[UTILIZATION, "delay_ms<=50,attempts<=3"]
    )
    assert values == {"constraints": [UTILIZATION, "delay_ms<=50", "attempts<=3"]}
    with pytest.raises(raenv.UsageError, match="both given"):
        read_settings(LEO, ["constraints=attempts<=2"], None, constraints=[UTILIZATION])


def test_compare_marks_rows_that_violate_a_constraint(capsys):
    agents, constraints = ["conventional", "p-star"], [UTILIZATION, "energy<=1000"]
    options = QUICK | {"seeds": 4}
    table = raenv.compare(LEO, agents, constraints=constraints, **options)
    assert table["feasible"].tolist() == [False, True]
    pd.testing.assert_frame_equal(
        table.drop(columns="feasible"), raenv.compare(LEO, agents, **options)
    )
    print_table(table)
    header, _, first_row, second_row, *legend = capsys.readouterr().out.splitlines()
    assert "energy" in header.split() and "feasible" not in header
    assert "¶" in first_row and "¶" not in second_row
    assert any(line.startswith("¶ not feasible") for line in legend)
    first_row, second_row = raenv.to_latex(table, "delay_ms").splitlines()[4:6]
    assert r"\P" in first_row and r"\P" not in second_row


def test_feasible_allows_one_half_width():
    row = raenv.compare(LEO, "p-star", **QUICK).iloc[0]
    limits = [f"delay_ms<={row['delay_ms'] - n * row['delay_ms_ci']}" for n in (0.9, 1.1)]
    table = raenv.compare(LEO, "p-star", sweep={"constraints": limits}, **QUICK)
    assert table["feasible"].tolist() == [True, False]
    constraint = f"delay_ms<={row['delay_ms']}"
    by_seed = raenv.compare(LEO, "p-star", constraints=constraint, per_seed=True, **QUICK)
    assert sorted(by_seed["feasible"]) == [False, True]


def test_infeasible_row_is_never_bold():
    columns = {"agent": list("abc"), "delay_ms": [1.0, 2.0, 3.0], "feasible": [False, True, True]}
    rows = raenv.to_latex(pd.DataFrame(columns), "delay_ms").splitlines()[4:7]
    assert ["boldmath" in row for row in rows] == [False, True, False]
