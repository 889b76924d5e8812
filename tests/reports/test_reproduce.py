from pathlib import Path

import pandas as pd
import pytest
from helpers import LEO, MIMO, get_agent_scores

import raenv
from raenv_agents import training
from raenv_baselines.papers import claims, item, runner


def test_table_3_parameter_counts_match_paper_for_multiple_antennas(cli):
    cli("reproduce", "leo", "--only", "table3,fig4", "--quick", "--jobs", 1)
    table = pd.read_csv("results/leo-table3.csv").query("detector == 'cnn' and antennas > 1")
    assert list(table["parameters"]) == list(table["paper"])
    for name in ("table3", "fig4"):
        assert Path(f"results/leo-{name}.pdf").read_bytes().startswith(b"%PDF")
    report = Path("results/leo-report.md").read_text()
    assert "`--quick`" in report
    assert "| 48 more | **does not hold** |" in report


@pytest.mark.slow
def test_interrupted_reproduction_resumes_and_includes_user_agent(cli, monkeypatch, set_warmup):
    set_warmup(0)
    run = training.train(MIMO, "=mine", hyperparameters={"steps": 256, "n_envs": 4})
    command = ["reproduce", "mimo", "--only", "fig6", "--quick", "--jobs", 1, "--agent", run]
    original_run_jobs, job_counts = runner.run_jobs, []

    def run_jobs_with_interrupt(jobs, *workers):
        job_counts.append(len(jobs))
        for index, result in enumerate(original_run_jobs(jobs, *workers)):
            if len(job_counts) == 1 and index == 5:
                raise KeyboardInterrupt
            yield result

    monkeypatch.setattr(runner, "run_jobs", run_jobs_with_interrupt)
    cli(*command, status=130)
    cli(*command)
    assert job_counts == [32, 27, 1]  # the last is the figure
    table = pd.read_csv("results/mimo-fig6.csv")
    assert list(table["agent"].unique()) == ["sucre", "bayes", "mlp-sucre", "'=mine"]
    expected = get_agent_scores(MIMO, "sucre", inactive_ues=25_000, seeds=3, slots=500)[
        "failure_rate"
    ]
    assert table["failure_rate"][0] == pytest.approx(expected)
    assert "not in the leo paper" in cli("reproduce", "leo", "--agent", run, status=2)


def test_effort_levels_create_expected_table_cells():
    def list_cells(*options):
        jobs = runner.load_items("leo")["table2"].create_jobs(item.Options(*options))
        return [(name, job.args[3]) for job in jobs for name in job.args[1]]

    assert {k for *_, k in list_cells("default")} == {3, 6}
    assert (len(list_cells("default", True)), len(list_cells("full"))) == (66, 96)


def test_check_less_requires_disjoint_intervals():
    results = [
        claims.check_less("", claims.Estimate(mean, 1), claims.Estimate(5, 1)).result
        for mean in (2, 4, 8)
    ]
    assert results == [claims.HOLDS, claims.UNDECIDED, claims.FAILS]


@pytest.mark.parametrize(
    ("second", "verdict"), [(2, claims.HOLDS), (5.5, claims.UNDECIDED), (8, claims.FAILS)]
)
def test_check_less_at_all_points_requires_disjoint_intervals(second, verdict):
    table = pd.DataFrame(
        {"agent": list("aabb"), "arrivals": [4, 8] * 2, "x": [1, second, 5, 5], "x_ci": 1}
    )
    assert claims.check_less_at_all_points("", table, "arrivals", "x", "a", "b").result == verdict


@pytest.mark.slow
def test_reconstructed_detectors_have_expected_accuracy():
    peaks = raenv.confusion("mt-ecd")
    assert peaks[0, 0] > 0.998
    assert min(peaks[1, 1], peaks[2, 2]) > 0.9
    # Two UEs select the same tag with probability 1/7; multipath reveals some of these collisions.
    tags = raenv.confusion("s-ecd", preamble_tags=True, timing_error_samples=0)
    assert 0.05 < tags[2, 1] < 1 / 7
    ideal, with_timing_error = raenv.compare(
        LEO, ["s-ecd-ideal", "s-ecd"], arrivals=12, seeds=1, slots=300, warmup=0
    )["attempts"]
    assert with_timing_error > 1.05 * ideal
