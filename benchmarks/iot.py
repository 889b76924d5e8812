"""Satellite IoT: a frame against `examples/irsa.py` run as Python, and the growth with packets.

python benchmarks/iot.py [frames] [packets] [learners]
"""

import itertools
import resource
import runpy
import time
from pathlib import Path

from timing import print_table, run_selected

import raenv
from raenv.core.lookup import make_task
from raenv.engine.base_simulator import BaseSimulator
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.training import create_model

IRSA = {2: 0.5, 3: 0.28, 8: 0.22}
FRAME = {"traffic": "fixed", "arrivals": 160, "max_attempts": 1, "episode_slots": 10**6}


def start_simulator(env_id, settings, actions, **options):
    """Return a simulator of one environment, and a function that runs it for some slots."""
    simulator = BaseSimulator(make_task(env_id, settings), 1, by_slot=True, **options)
    simulator.seed([0])
    simulator.restart([0])

    def measure_seconds(slot_count):
        start = time.process_time()
        for _ in range(slot_count):
            simulator.actions[:] = actions
            simulator.act()
        return time.process_time() - start

    return simulator, measure_seconds


def measure_frames():
    """Both have 160 UEs on 200 resources, Liva's distribution, and 20 rounds."""
    runpy.run_path(Path(__file__).parents[1] / "examples" / "irsa.py")
    settings = FRAME | {"resources": 200, "replicas": IRSA, "cancellation_rounds": 20}
    settings |= {"orbits": None}
    cases = {
        "`examples/irsa.py`, as Python": ("Irsa-v0", FRAME, [0.5, 0.28, 0, 0.22], True, 10),
        "`LeoIot-v0`": ("LeoIot-v0", settings, 1, False, 2000),
    }
    rows = []
    for name, (env_id, case_settings, actions, as_python, frame_count) in cases.items():
        _, measure_seconds = start_simulator(env_id, case_settings, actions, as_python=as_python)
        rows.append((name, 1e6 * min(measure_seconds(frame_count) for _ in range(3)) / frame_count))
    rows = [(name, f"{us:,.0f}", f"{rows[0][1] / us:,.0f}") for name, us in rows]
    print_table("One frame with cancellation", ("System", "µs", "Times as fast"), rows)


def run_day(settings):
    """Return the packets and the CPU seconds of one episode with `settings`."""
    start = time.process_time()
    simulator, _ = start_simulator("LeoIot-v0", settings, 1)
    simulator.actions[:] = 1
    while not simulator.act():
        pass
    return simulator.counts.count_requests(0)["arrived"], time.process_time() - start


def measure_packets():
    """A day of hourly devices, which all send at once on 48 resources."""
    rows = []
    run_day({"duration_s": 1, "controls": "barring"})  # compiles
    for device_count, orbits in itertools.product((10_000, 100_000), ("sparse", "starlink")):
        settings = {"devices": device_count, "orbits": orbits, "footprint_km": 500}
        settings |= {"duration_s": 86_400, "controls": "barring"}
        packet_count, seconds = run_day(settings)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        cells = f"{seconds:.1f}", f"{1e6 * seconds / packet_count:.1f}", f"{megabytes:.0f}"
        rows.append((orbits, f"{device_count:,}", f"{packet_count:,}", *cells))
    columns = "Orbits", "Devices", "Packets", "CPU s", "µs a packet", "Process's peak MB so far"
    print_table("A day", columns, rows)


def compare_learners():
    """Train on `LeoIotUe-v0` with and without a discount and a memory, with one seed each."""
    task, discount = make_task("LeoIotUe-v0", {}), {"gamma": 0.95, "gae_lambda": 0.9}
    agents = {"best-linear": "best-linear"}
    for name, algorithm, overrides in (
        ("PPO", "ppo", {"steps": 2_000_000}),
        ("with a discount", "ppo", {"steps": 2_000_000, **discount}),
        ("with a memory", "recurrent-ppo", {"steps": 400_000, **discount}),
    ):
        values = get_tuned_hyperparameters(task, algorithm, overrides)
        agents[name] = create_model(task, algorithm, values, seed=0).learn(values["steps"])
    print(raenv.compare(task.id, agents)[["agent", "reward", "reward_ci"]])


if __name__ == "__main__":
    run_selected(frames=measure_frames, packets=measure_packets, learners=compare_learners)
