"""The shared channel's id."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raenv.catalog.registry import CHANNEL
from raenv.channel import neighbours
from raenv.channel import records as channel
from raenv.channel import slot as procedure
from raenv.channel.observations import LOG_SCALE
from raenv.channel.settings import ChannelSettings
from raenv.core.actions import UeChoices
from raenv.core.definition import Bounds
from raenv.core.hooks import Columns
from raenv.core.metrics import Metric
from raenv.core.records import Records, build_dtype
from raenv.core.system import System

RENDERED_SLOTS = 64
_LOG_BOUNDS = (0, 10)


class NodeKnowledge(Columns):
    def __init__(self, task: SharedChannel, observations: np.ndarray) -> None:
        super().__init__(task.base_names, observations)
        self._channels = task.settings.channels

    def decode_count(self, name: str) -> np.ndarray:
        """Return the integer count behind the logarithmic entry `name`."""
        return np.rint(np.expm1(self[name].astype(float) * LOG_SCALE))

    @property
    def age_slots(self) -> np.ndarray:
        return self.decode_count("age")

    def history(self, name: str, back: int = 0) -> np.ndarray:
        """Return one slot of `sent`, `success` or `collision`, as (rows, channels); 0 is newest."""
        first = self.names.index(f"{name}_{back * self._channels}")
        return self._values[:, first : first + self._channels]


class SharedChannel(System[ChannelSettings]):
    """In each slot, each node stays silent or sends on a channel. A lone packet gets through.

    Observation: its age; the feedback since its last success, and its average; its queue; and
        its actions and the outcomes of the last `history` slots.
    Action: 0 to stay silent, or k to send on channel k - 1.
    Reward: minus the nodes' mean age, over that of round robin among the most nodes; or with
        `objective="throughput"`, the packets that got through. It comes with the slot's last turn.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = CHANNEL
    settings_class = ChannelSettings
    slot = procedure.SLOT
    step_modules = (procedure,)
    records = Records(
        channel.Config,
        counters=channel.Counters,
        ue=channel.Node,
        attempt=channel.Attempt,
        resource=channel.Channel,
        outcome=channel.Outcome,
        seen=channel.NodeObservation,
    )
    own_metrics = {
        "throughput": Metric("Throughput", "delivered", "resource", True, better="higher"),
        "collision_rate": Metric(
            "Collision rate", "collided_channels", "resource", True, headline=False, better="lower"
        ),
        "age_ratio": Metric(
            "Age over round robin's", "summed_age", "round_robin_age", better="lower"
        ),
    }
    ues_decide_first = trains_per_terminal = True
    rivals: tuple[str, ...] = ("backoff-aloha", "threshold-aloha", "keep-slot")  # type: ignore[misc]
    reward_parts = ("age", "delivered")
    truth_names = ("age_rank",)
    policy_axes = ("age", "round_gap", None)
    interface_settings = ("channels", "history")
    cost_us = (0.05, 0.3, 0)
    renderer_path = "raenv.reports.frames.channel:ChannelRenderer"

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if not self.settings.history:  # the rules with a memory read the last slot's outcome
            self.rivals = ("threshold-aloha", "keep-slot")
        elif self.settings.neighbours:
            self.rivals = ("frame-learner",)

    @property
    def resources(self) -> int:
        return self.settings.channels

    @property
    def draws_load(self) -> bool:
        return super().draws_load or self.settings.nodes_vary or self._has_random_frame

    @property
    def _has_random_frame(self) -> bool:
        return {"tdma": "random"} in self.settings.neighbours

    def declare_actions(self) -> UeChoices:
        return UeChoices(1 + self.settings.channels)

    def observation_bounds(self) -> Bounds:
        settings = self.settings
        bounds: Bounds = dict.fromkeys(("age", "last_age"), _LOG_BOUNDS)
        bounds |= dict.fromkeys(("idle_share", "success_share", "collision_share"), (0, 1))
        counts = ("idles_since", "successes_since", "collisions_since", "last_round")
        bounds |= dict.fromkeys(counts, _LOG_BOUNDS)
        bounds |= dict.fromkeys(("round_gap", "idle_gap", "age_gap"), (-1, 1))
        bounds |= {"is_new": (0, 1), "queue": _LOG_BOUNDS}
        if settings.traffic == "events":
            bounds |= {"x": (-1, 1), "y": (-1, 1)}
        outcome_count = settings.history * settings.channels
        action_count = outcome_count + settings.feedback_delay_slots * settings.channels
        bounds["sent"] = (0, 1, action_count)
        bounds["success"] = bounds["collision"] = (0, 1, outcome_count)
        return bounds

    def known(self, observations: np.ndarray) -> NodeKnowledge:
        return NodeKnowledge(self, observations)

    def reward_weights(self) -> dict[str, float]:
        if self.settings.objective == "throughput":
            return {"delivered": 1}
        nodes = self.settings.device_count
        return {"age": -nodes / procedure.round_robin_age(nodes, self.settings.channels)}

    def config_values(self) -> dict[str, Any]:
        settings = self.settings
        churn_slots = settings.nodes_vary and settings.churn_slots
        return {
            "has_full_feedback": settings.feedback == "outcome",
            "waits_for_feedback": settings.traffic != "saturated",
            "churn_probability": 1 / churn_slots if churn_slots else 0.0,
            "min_nodes": settings.node_range[0],
        } | ({} if settings.reward_fn else {"max_credited_ues": 2})

    def arrays(self, size: int) -> channel.Arrays:
        settings = self.settings
        slots = max(settings.history + settings.feedback_delay_slots + 1, RENDERED_SLOTS)
        return channel.Arrays(
            np.zeros((size, settings.device_count, slots), np.int8),
            np.zeros((size, slots, settings.channels), np.int8),
            np.zeros((size, len(settings.neighbours)), build_dtype(channel.Neighbour)),
        )

    def start_episode(self, batch: Any, index: int) -> None:
        settings, state = self.settings, batch.states[index]
        rng = np.random.default_rng(state["channel_stream"]["counter"])
        nodes = batch.ues[index, : settings.device_count]
        nodes["is_present"] = nodes["device"] < rng.integers(*settings.node_range, endpoint=True)
        nodes["joined_slot"], nodes["success_slot"] = state["slot"], state["slot"] - 1
        batch.arrays.actions[index] = batch.arrays.feedback[index] = 0
        batch.arrays.neighbours[index] = 0
        for record, entry in zip(batch.arrays.neighbours[index], settings.neighbours, strict=True):
            neighbours.initialize_record(record, entry, rng)
