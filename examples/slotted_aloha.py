"""Multichannel slotted ALOHA as a custom system.

raenv train slotted_aloha:Aloha-v0
"""

import math

import raenv
from raenv.protocol import below, transmit


class AlohaSettings(raenv.Settings):
    channels: int = raenv.setting(8, "Channels to choose from.", 1, 1000)
    window: int = raenv.setting(4, "Backoff window after a failure, in slots.", 1, 1000)


def begin(env, due):
    for ue in due:
        ue.resource = below(env.state.protocol_stream, len(env.resources))
    transmit(env, due)


def observe_ue(env, attempt, observation):
    observation.attempts = attempt.number / env.config.max_attempts


def resolve(env, attempts):
    """Admit each UE that sends alone on its channel. Action 1 sends."""
    sender_counts = [0] * len(env.resources)
    for attempt in attempts:
        sender_counts[attempt.resource] += attempt.action
    for attempt in attempts:
        attempt.admitted = attempt.action == 1 and sender_counts[attempt.resource] == 1
        attempt.collided = attempt.action == 1 and not attempt.admitted
        attempt.energy = attempt.action
        wait_slots = below(env.state.protocol_stream, env.config.window)
        attempt.backoff_ms = wait_slots * env.config.slot_ms
        env.counters.packets += attempt.action
        env.counters.lost += attempt.collided


class Aloha(raenv.System):
    """Each UE picks a channel, and decides whether to send on it.

    Observation: its attempts, divided by `max_attempts`.
    Action: 0 to stay silent, 1 to send.
    Reward: 1 for each channel on which exactly one UE sends.
    Episode end: truncated after `episode_slots`.
    """

    settings_class = AlohaSettings
    slot = raenv.Slot(begin, resolve, observe_ue=observe_ue)
    own_metrics = {"loss_rate": raenv.Metric("Packet loss rate", "lost", per="packets")}

    @property
    def resources(self):
        return self.settings.channels

    def observation_bounds(self):
        return {"attempts": (0, 1)}


raenv.register("Aloha-v0", Aloha)

if __name__ == "__main__":
    agents = {"always": lambda batch: batch[:, 0] > 0, "best-constant": "best-constant"}
    table = raenv.compare("Aloha-v0", agents, sweep={"arrivals": [4, 8, 24]}, max_attempts=1)
    table["closed form"] = [n / 8 * math.exp(-n / 8) for n in table["arrivals"]]
    print(table[["agent", "arrivals", "throughput", "closed form", "loss_rate"]])
