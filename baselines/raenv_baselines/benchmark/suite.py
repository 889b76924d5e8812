"""The tasks of the suite, and the evaluation of an agent on a task.

Any change to a task, to its bound or to its `best-constant` needs a new `VERSION`.
"""

from typing import Any, NamedTuple

from raenv.catalog.registry import CHANNEL, CONSTELLATION, LEO_UE, SCENARIOS
from raenv.core.lookup import make_task
from raenv.core.system import System
from raenv.evaluation.comparison import compare
from raenv.policies.agents import Agent

VERSION = 1
# Each agent is evaluated on its training settings and on held-out settings.
SPLITS = ("trained", "held_out")
QUICK_DIVISOR = 16
_HELD_OUT_NEIGHBOURS = ({"tdma": "random"}, {"aloha": 0.2})


class SuiteTask(NamedTuple):
    """An environment id or a scenario, with a `step_budget` for each training.

    Attributes:
        held_out_overrides: the settings that differ in the held-out split.
        seed_count: the number of evaluation seeds.
    """

    name: str
    step_budget: int
    held_out_overrides: dict[str, Any]
    seed_count: int = 8

    @property
    def env_id(self) -> str:
        return SCENARIOS[self.name][0] if self.name in SCENARIOS else self.name

    def get_step_budget(self, quick: bool) -> int:
        return self.step_budget // (QUICK_DIVISOR if quick else 1)

    def get_settings(self, split: str = "trained") -> dict[str, Any]:
        scenario = {"scenario": self.name} if self.name in SCENARIOS else {}
        return scenario | (self.held_out_overrides if split == "held_out" else {})

    def make_task(self, split: str = "trained") -> System:
        return make_task(self.env_id, self.get_settings(split))

    def evaluate_agent(self, agent: object, split: str) -> float:
        """Return the mean reward of `agent` on the settings of `split`, from `compare`."""
        settings = self.get_settings(split)
        table = compare(self.env_id, [Agent(agent)], seeds=self.seed_count, **settings)
        return float(table["reward"].item())


SUITE = {
    task.name: task
    for task in (
        SuiteTask(LEO_UE, 2**21, {"arrivals": 50}),
        SuiteTask("leo-noma", 2**21, {"arrivals": 100}),
        SuiteTask("leo-burst", 2**19, {"burst_ues": 70_000, "burst_ms": 5_000}),
        SuiteTask("leo-classes", 2**19, {"ue_classes.urgent.alarm_ms": 800}),
        SuiteTask("leo-beams", 2**17, {"hot_spot_share": 0.8, "hot_spot_ms": 5_000}, seed_count=4),
        SuiteTask(CONSTELLATION, 2**21, {"arrivals": 70}, seed_count=4),
        SuiteTask("mimo-mixed", 2**21, {"antennas": 40}, seed_count=32),
        SuiteTask("mimo-station", 2**19, {"antennas": 40}, seed_count=32),
        SuiteTask(CHANNEL, 2**22, {"nodes": (17, 24)}, seed_count=16),
        SuiteTask("channel-coexist", 2**20, {"neighbours": _HELD_OUT_NEIGHBOURS}, seed_count=32),
    )
}
