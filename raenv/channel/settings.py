"""The settings of the shared channel."""

from typing import Annotated, Any, ClassVar, Literal

import pydantic

from raenv.channel import neighbours
from raenv.core.device_settings import QueueSettings
from raenv.core.setting_values import to_tuple
from raenv.core.settings import (
    ARRIVALS_MEANING,
    TRAFFIC_MEANING,
    Load,
    Settings,
    TrafficSource,
    setting,
)
from raenv.utils.errors import UsageError

MAX_NODES = 100_000
Nodes = Annotated[int, pydantic.Field(ge=1, le=MAX_NODES)]
MAX_NEIGHBOURS = 100


class ChannelSettings(QueueSettings, Settings):
    ue_is_device: ClassVar[bool] = True

    traffic: TrafficSource = setting("saturated", TRAFFIC_MEANING)
    arrivals: Load | tuple[Load, Load] = setting(0.3, ARRIVALS_MEANING)
    slot_ms: float = setting(1, "Time from one slot to the next.", 0.01, 1_000)
    max_attempts: int = setting(1_000, "Attempts before a packet is given up.", 1, 1_000)
    deadline_ms: float = setting(1_000, "Age at which a packet is given up.", 0.001, 1e7)
    episode_slots: int = setting(1_000, "Slots before an episode is truncated.", 1, 10**9)
    nodes: Nodes | tuple[Nodes, Nodes] = setting(
        (4, 16), "Their number, or a range from which each episode draws it."
    )
    churn_slots: float | None = setting(
        100, "Mean slots between a node's joining or leaving; None for never.", 1, 1e9
    )
    channels: int = setting(1, "Channels to choose from.", 1, 64)
    feedback: Literal["outcome", "ack"] = setting(
        "outcome", "All hear each channel's outcome, or only a sender its own."
    )
    feedback_delay_slots: int = setting(0, "Slots by which that comes late.", 0, 1_000)
    erasure_probability: float = setting(0, "Probability that a lone packet is lost.", 0, 1)
    neighbours: tuple[dict[str, Any], ...] = setting((), "Nodes that do not learn.")
    objective: Literal["age", "throughput"] = setting("age", "What the reward is for.")
    history: int = setting(8, "Slots of actions and outcomes in the observation.", 0, 256)

    @pydantic.field_validator("neighbours", mode="before")
    @classmethod
    def _validate_neighbours(cls, value: object) -> tuple[dict[str, Any], ...]:
        entries = () if value is None else to_tuple(value)
        if len(entries) > MAX_NEIGHBOURS:
            raise UsageError(
                f"there may be at most {MAX_NEIGHBOURS} neighbours, not {len(entries)}"
            )
        return tuple(map(neighbours.validate_entry, entries))

    @property
    def _nodes_follow_trace(self) -> bool:
        return "nodes" not in self.model_fields_set and self._trace_device_count > 0

    @property
    def node_range(self) -> tuple[int, int]:
        if self._nodes_follow_trace:
            return self._trace_device_count, self._trace_device_count
        return to_tuple(self.nodes)[0], to_tuple(self.nodes)[-1]

    @property
    def device_count(self) -> int:
        return max(self.node_range)

    @property
    def nodes_vary(self) -> bool:
        return self.node_range[0] < self.node_range[1]

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if self._nodes_follow_trace:
            unused["nodes"] = "with a trace that identifies the nodes"
        if not self.nodes_vary:
            unused["churn_slots"] = "unless nodes is a range"
        if self.reward_fn is not None:
            unused["objective"] = "beside reward_fn"
        return unused

    def validate_combination(self) -> None:
        if self.ue_classes:
            raise UsageError("The nodes of a shared channel are alike, so it takes no ue_classes.")
        super().validate_combination()
        if self.node_range[0] > self.node_range[1]:
            raise UsageError(f"nodes={self.nodes} must go from low to high.")
        if self.nodes_vary and self._trace_device_count:
            raise UsageError(
                f"nodes={self.nodes} is a range, so the packets that {self.trace_path} gives to "
                f"an absent node would be lost. Set nodes={self._trace_device_count}, or use "
                "raenv.Trace(..., device=False) to give each packet to a random node."
            )
        if self.device_count > MAX_NODES:
            raise UsageError(
                f"The trace {self.trace_path} names {self.device_count:,} nodes, and a channel "
                f"takes at most {MAX_NODES:,}."
            )
        if self.traffic == "binomial":
            raise UsageError("traffic='binomial' needs a population; here use 'poisson'.")
