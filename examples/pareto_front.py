"""The least delay at each PUSCH utilization, beside the published schemes.

python examples/pareto_front.py

Writes pareto-front.png.
"""

import raenv

X, Y = "pusch_utilization", "delay_ms"

agents = ["best-constant", "p-tuned", "p-star", "dcra", "conventional"]
table = raenv.find_pareto_front("LeoRach-v0", agents, X, Y, baseline="p-star")
columns = ["agent", "limit", X, f"{X}_ci", Y, f"{Y}_ci", f"{Y}_diff", f"{Y}_diff_ci", "feasible"]
print(table[columns].round(4).to_string(index=False))

raenv.plot(table, Y, x=X).savefig("pareto-front.png", dpi=200)
