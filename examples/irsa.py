"""Irregular repetition slotted ALOHA (IRSA) as a custom system.

One step of the simulator is a whole frame, and the resources are the frame's slots. Each UE
decides how many replicas to send, so a policy is a degree distribution.
"""

import numpy as np

import raenv
from raenv.protocol import below, transmit

DEGREES = np.array([1, 2, 3, 4, 8])


class IrsaSettings(raenv.Settings):
    frame_slots: int = raenv.setting(200, "Slots in a frame.", 8, 10_000)
    rounds: int = raenv.setting(20, "Rounds of interference cancellation.", 1, 1000)
    max_attempts: int = raenv.setting(1, "Maximum frames per UE.", 1, 1000)


def begin(env, due):
    """Transmit without picking a resource, so that `resolve` gets the whole frame."""
    transmit(env, due)


def observe_ue(env, attempt, observation):
    observation.attempts = attempt.number / env.config.max_attempts


def draw_replica_slots(stream, degrees, slot_count):
    """Return each UE's distinct replica slots as a row, padded with -1."""
    replica_slots = np.full((len(degrees), DEGREES.max()), -1)
    for ue, degree in enumerate(degrees):
        for replica in range(degree):
            slot = below(stream, slot_count)
            while slot in replica_slots[ue]:
                slot = below(stream, slot_count)
            replica_slots[ue, replica] = slot
    return replica_slots


def cancel_interference(replica_slots, slot_count, rounds):
    """Return a mask of the decoded UEs. Each round decodes every slot with one replica left."""
    decoded = np.zeros(len(replica_slots), np.bool_)
    for _ in range(rounds):
        replica_counts = np.zeros(slot_count, np.int64)
        for ue, ue_slots in enumerate(replica_slots):
            for slot in ue_slots:
                if slot >= 0 and not decoded[ue]:
                    replica_counts[slot] += 1
        for ue, ue_slots in enumerate(replica_slots):
            for slot in ue_slots:
                if slot >= 0 and replica_counts[slot] == 1:
                    decoded[ue] = True
    return decoded


def resolve(env, attempts):
    degrees = [DEGREES[attempt.action] for attempt in attempts]
    replica_slots = draw_replica_slots(env.state.protocol_stream, degrees, len(env.resources))
    decoded = cancel_interference(replica_slots, len(env.resources), env.config.rounds)
    for ue, attempt in enumerate(attempts):
        attempt.admitted, attempt.collided = decoded[ue], not decoded[ue]
        attempt.energy = degrees[ue]


class Irsa(raenv.System):
    """Each UE sends replicas in a frame, and the receiver cancels those that it has decoded.

    Observation: its attempts, divided by `max_attempts`.
    Action: the index of its number of replicas in `DEGREES`.
    Reward: the UEs that are decoded, given with the frame's last turn.
    Episode end: truncated after `episode_slots` frames.
    """

    settings_class = IrsaSettings
    slot = raenv.Slot(begin, resolve, observe_ue=observe_ue)
    own_metrics = {"collision_rate": None}

    @property
    def resources(self):
        return self.settings.frame_slots

    def observation_bounds(self):
        return {"attempts": (0, 1)}

    def declare_actions(self):
        return raenv.UeChoices(len(DEGREES))


raenv.register("Irsa-v0", Irsa)


def create_agent(*probabilities):
    """Return an agent that draws its degree from `DEGREES` with `probabilities`."""
    return lambda observations: np.tile(probabilities, (len(observations), 1))


AGENTS = {"CRDSA": create_agent(0, 1, 0, 0, 0), "IRSA": create_agent(0, 0.5, 0.28, 0, 0.22)}

if __name__ == "__main__":
    loads = {"arrivals": range(110, 181, 10)}
    table = raenv.compare("Irsa-v0", AGENTS, sweep=loads, traffic="fixed", slots=100, warmup=0)
    peaks = table.loc[table.groupby("agent")["throughput"].idxmax()]
    print(peaks.assign(load=peaks["arrivals"] / 200)[["agent", "load", "throughput"]])
