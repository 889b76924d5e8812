"""The load at which two-step access stops reducing the delay, for three resource allocations.

python examples/two_step.py [SLOTS]

Writes two-step.png.
"""

import sys

import numpy as np

import raenv

slots = int(sys.argv[1]) if sys.argv[1:] else 2000

agents = {
    "four steps": "p-star",
    "all preambles, 52 units": raenv.Agent("p-star", two_step_preambles=104, msga_units=52),
    "all preambles, 13 units": raenv.Agent("p-star", two_step_preambles=104, msga_units=13),
    "52 preambles, 52 units": raenv.Agent("p-star", two_step_preambles=52),
}
loads = [1, *range(5, 45, 5)]
table = raenv.compare(
    "LeoRach-v0", agents, sweep={"arrivals": loads}, baseline="four steps", slots=slots
)
added_ms = table.pivot(index="arrivals", columns="agent", values="delay_ms_diff")
print(added_ms.drop(columns="four steps").round(1).to_string())

for name in list(agents)[1:]:
    differences_ms = added_ms[name].to_numpy()
    if differences_ms.max() < 0:
        print(f"{name}: two steps are faster at every load up to {loads[-1]}")
    else:
        up_to_crossing = slice(np.argmax(differences_ms >= 0) + 1)
        load = np.interp(0, differences_ms[up_to_crossing][-2:], loads[up_to_crossing][-2:])
        print(f"{name}: two steps stop being faster at {load:.0f} new UEs a slot")

figure = raenv.plot(table, "delay_ms")
figure.axes[0].set_ylim(10, 70)
figure.savefig("two-step.png", dpi=160)
