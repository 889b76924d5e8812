"""The baseline rewards and the upper bound of each task. They are bundled for all entries."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from raenv.utils.caching import save_text
from raenv_baselines.benchmark.bounds import compute_reward_bound
from raenv_baselines.benchmark.suite import SUITE, VERSION, SuiteTask
from raenv_baselines.fitting.storage import BUNDLED_FITS_PATH
from raenv_baselines.general.selection import list_oracles, list_simple_baselines, refit_baselines

SUITE_DATA_DIRECTORY = BUNDLED_FITS_PATH.with_name(f"suite-{VERSION}")
_REFERENCE_PATH = SUITE_DATA_DIRECTORY / "ladders.json"
ZERO_SCORE_AGENT = "best-constant"


class ReferenceScores(NamedTuple):
    """The `rewards` of the baseline policies on one split of a task, and its upper `bound`."""

    rewards: dict[str, float]
    bound: float

    def normalize_reward(self, reward: float) -> float:
        """Map `reward` to a score, which is 0 for `best-constant` and 1 for `bound`."""
        zero_reward = self.rewards[ZERO_SCORE_AGENT]
        return (reward - zero_reward) / (self.bound - zero_reward)

    def find_best_rule(self) -> tuple[str, float]:
        """Return the name and score of the best baseline that is neither learned nor an oracle."""
        names = [name for name in self.rewards if name != "pretrained" and "oracle" not in name]
        best_name = max(names, key=self.rewards.__getitem__)
        return best_name, self.normalize_reward(self.rewards[best_name])


type ReferenceTable = dict[str, dict[str, ReferenceScores]]  # indexed by task, then by split
type SerializedReferences = dict[str, dict[str, dict]]


def deserialize_references(data: SerializedReferences) -> ReferenceTable:
    return {
        task_name: {split: ReferenceScores(**fields) for split, fields in splits.items()}
        for task_name, splits in data.items()
    }


def serialize_references(references: ReferenceTable) -> SerializedReferences:
    return {
        task_name: {split: reference._asdict() for split, reference in splits.items()}
        for task_name, splits in references.items()
    }


def load_bundled_references() -> ReferenceTable:
    return deserialize_references(json.loads(_REFERENCE_PATH.read_bytes()))


def measure_reference_scores(suite_task: SuiteTask, split: str) -> ReferenceScores:
    """Evaluate the baseline policies. The held-out split has only its refitted `best-constant`."""
    task, agent_names = suite_task.make_task(split), [ZERO_SCORE_AGENT]
    if split == "trained":
        agent_names = [
            *task.rivals,
            *list_simple_baselines(task),
            "pretrained",
            *list_oracles(task),
        ]
    rewards = {
        name: round(suite_task.evaluate_agent(name, split), 6)
        for name in dict.fromkeys(agent_names)
    }
    return ReferenceScores(rewards, round(compute_reward_bound(task), 6))


def rebuild_references(task_names: Iterable[str] = SUITE) -> None:
    """Measure the reference scores of `task_names`, and overwrite the bundled ones.

    A task that is already bundled keeps its zero, which the suite's version fixes.
    """
    for task_name in task_names:
        task = SUITE[task_name]
        references = load_bundled_references() if _REFERENCE_PATH.exists() else {}
        splits = {"trained": measure_reference_scores(task, "trained")}
        if bundled := references.get(task_name):
            zero_reward = bundled["trained"].rewards[ZERO_SCORE_AGENT]
            splits["trained"].rewards[ZERO_SCORE_AGENT] = zero_reward
            splits["held_out"] = bundled["held_out"]
        else:
            refit_baselines(task.env_id, task.get_settings("held_out"), [ZERO_SCORE_AGENT])
            splits["held_out"] = measure_reference_scores(task, "held_out")
        references[task_name] = splits
        ordered = {name: references[name] for name in SUITE if name in references}
        save_text(_REFERENCE_PATH, json.dumps(serialize_references(ordered), indent=1) + "\n")
