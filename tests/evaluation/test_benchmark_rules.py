"""The benchmark's report sets each entry beside the best rules."""

import dataclasses

import numpy as np
import pytest

from raenv_baselines.benchmark import report
from raenv_baselines.benchmark.entries import Entry


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.59, 0.6, 0.61], "win"),
        ([0.39, 0.4, 0.41], "loss"),
        ([0.55, 0.6, 0.65], "tie"),  # the half-width is 0.124
        ([0.505, 0.505, 0.505], "tie"),
        ([0.9], ""),
    ],
)
def test_result_against_a_rule_accounts_for_the_interval(scores, expected):
    assert report.classify_result(np.array(scores), rule_score=0.5) == expected


def test_entry_with_the_rewards_of_the_best_rules_gets_their_score_and_ties():
    entry = Entry.load("ppo")

    def with_rule_reward(result):
        reference = entry.ladders[result.task]["trained"]
        reward = reference.rewards[reference.find_best_rule()[0]]
        return result._replace(rewards=result.rewards | {"trained": reward})

    entry = dataclasses.replace(entry, finished=list(map(with_rule_reward, entry.finished)))
    entry_score, rule_score = report.build_summary_table(entry, [])["Score"]
    assert entry_score.startswith(rule_score)
    assert report.build_task_table([entry])["ppo"].str.endswith(", tie").all()
