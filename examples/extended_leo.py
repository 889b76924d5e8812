"""LeoRach-v0 with a backoff that grows with a UE's collisions, which it reports in Msg3."""

import raenv
from raenv.leo import slot
from raenv.leo.systems import LeoRach
from raenv.protocol import State, Ue


class Settings(LeoRach.settings_class):
    growth: float = raenv.setting(2, "Factor on the backoff for each collision.", 1, 10)


class CountingUe(Ue):
    collisions: int


class Reports(State):
    reported: float  # a moving average of the collisions of admitted UEs


def draw_backoff_ms(env, attempt):
    ue = env.ues[attempt.ue]
    ue.collisions += attempt.collided
    wait_ms = slot.step4_back_off(env, attempt) * env.config.growth ** min(ue.collisions, 4)
    env.counters.backoff_ms += wait_ms
    env.counters.backoffs += 1
    return wait_ms


def end(env, attempts):
    slot.report_grants(env, attempts)
    for attempt in attempts:
        if attempt.admitted:
            env.state.reported += (env.ues[attempt.ue].collisions - env.state.reported) / 100


def observe_reports(env, observation):
    slot.observe_satellite(env, observation)
    observation.reported = env.state.reported


class GrowingBackoff(LeoRach):
    settings_class = Settings
    records = raenv.Records(ue=CountingUe, state=Reports)
    replaces = {"step4_back_off": draw_backoff_ms, "end": end, "observe_station": observe_reports}
    own_metrics = {"mean_backoff": raenv.Metric("Backoff", "backoff_ms", "backoffs", unit="ms")}

    def observation_bounds(self):
        return super().observation_bounds() | {"reported": (0, self.settings.max_attempts)}


raenv.register("Patient-v0", GrowingBackoff)

if __name__ == "__main__":
    table = raenv.compare("Patient-v0", "p-star", sweep={"growth": [1, 2, 4]}, arrivals=50)
    print(table[["agent", "growth", "delay_ms", "failure_rate", "mean_backoff"]])
