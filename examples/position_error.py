"""Failures against the UEs' position error, for a narrow and a wide zone.

python examples/position_error.py [SLOTS]

Writes position-error.png.
"""

import sys

import raenv

slots = int(sys.argv[1]) if sys.argv[1:] else 4000

# One root provides 839 // cyclic_shift preambles, so a wider zone leaves fewer of them.
agents = {
    f"cyclic shift {shift}": raenv.Agent("conventional", cyclic_shift=shift, preambles=839 // shift)
    for shift in (8, 32)
}
errors_m = [0, 250, 500, 750, 1000, 1500, 2000, 3000, 4000, 5000]
table = raenv.compare(
    "LeoRach-v0",
    agents,
    sweep={"position_error_m": errors_m},
    footprint_km=25,
    arrivals=2,
    slots=slots,
)
print(table.pivot(index="position_error_m", columns="agent", values="failure_rate").round(3))
raenv.plot(table, "failure_rate", log=False).savefig("position-error.png", dpi=160)
