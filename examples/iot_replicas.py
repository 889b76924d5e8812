"""Packet loss against load for 1 to 4 replicas: python examples/iot_replicas.py [SLOTS]"""

import sys

import raenv

slots = int(sys.argv[1]) if sys.argv[1:] else 1000
agents = {
    f"{count} replica{'s' * (count > 1)}{', cancellation' * (rounds > 0)}": raenv.Agent(
        "immediate", replicas=count, cancellation_rounds=rounds
    )
    for rounds in (0, 20)
    for count in range(2 if rounds else 1, 5)  # a single replica leaves nothing to cancel
}
loads = {"arrivals": [2, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 48]}  # on 48 resources
settings = {"orbits": None, "max_attempts": 1}
table = raenv.compare("LeoIot-v0", agents, sweep=loads, slots=slots, warmup=0, **settings)
print(table.pivot(index="arrivals", columns="agent", values="packet_loss_rate").round(4))
raenv.plot(table, "packet_loss_rate", log=True).savefig("iot-replicas.png", dpi=160)
