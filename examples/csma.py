"""CSMA with binary exponential backoff, among persistent devices, as a custom system."""

import raenv
from raenv.protocol import PerDevice, State, Ue, below, transmit


class CsmaSettings(raenv.DeviceSettings):
    packet_slots: int = raenv.setting(10, "Slots for which a packet holds the channel.", 1, 1000)
    window: int = raenv.setting(16, "Idle slots that a first backoff is drawn from.", 1, 1024)
    doublings: int = raenv.setting(5, "Maximum number of window doublings.", 0, 10)


class Station(Ue):
    backoff: PerDevice[int]  # remaining idle slots before it may send
    stage: PerDevice[int]  # consecutive collisions


class Channel(State):
    idle_from: int


def begin(env, due):
    """Count each device's backoff down while it senses no carrier."""
    busy_slots = max(env.state.idle_from - env.state.slot, 0)
    for request in due:
        device = env.ues[request.ue]
        request.postponed_slots = busy_slots or min(device.backoff, 1)
        device.backoff -= busy_slots == 0 and device.backoff > 0
    transmit(env, due)


def observe_ue(env, attempt, observation):
    observation.stage = env.ues[attempt.ue].stage


def resolve(env, attempts):
    """Resolve the slot. Action 1 sends, and action 0 defers."""
    sender_count = sum([attempt.action for attempt in attempts])
    for attempt in attempts:
        attempt.admitted = attempt.action == 1 and sender_count == 1
        attempt.collided = attempt.action == 1 and sender_count > 1
        attempt.feedback_ms = (env.config.packet_slots if sender_count else 1) * env.config.slot_ms


def end(env, attempts):
    for attempt in attempts:
        device = env.ues[attempt.ue]
        if attempt.action == 1:
            env.state.idle_from = env.state.slot + env.config.packet_slots
            env.counters.useful_slots += attempt.admitted * env.config.packet_slots
            device.stage = 0 if attempt.admitted else min(device.stage + 1, env.config.doublings)
        device.backoff = below(env.state.protocol_stream, env.config.window << device.stage)


class Csma(raenv.System):
    """A device whose backoff has expired observes its stage, and decides whether to send."""

    settings_class = CsmaSettings
    records = raenv.Records(ue=Station, state=Channel)
    slot = raenv.Slot(begin, resolve, observe_ue=observe_ue, end=end)
    own_metrics = {"utilization": raenv.Metric("Utilization", "useful_slots", per="resource")}
    resources = 1

    def observation_bounds(self):
        return {"stage": (0, self.settings.doublings)}


raenv.register("Csma-v0", Csma)

if __name__ == "__main__":
    agents = {"always": lambda observations: observations[:, 0] > 0}
    table = raenv.compare("Csma-v0", agents, sweep={"devices": [5, 20, 50]}, traffic="saturated")
    print(table[["agent", "devices", "utilization", "fairness", "information_age_ms"]])
