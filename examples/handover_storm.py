"""Delay and failures through several handovers: python examples/handover_storm.py [SLOTS]"""

import sys

import raenv

slots = int(sys.argv[1]) if sys.argv[1:] else 2000
agents = ["p-star", "dynamic-partition"]
ues = raenv.records("LeoRach-v0", agents, scenario="leo-handover", seeds=1, slots=slots)
print(ues.groupby(["agent", "ue_class"])[["delay_ms", "admitted"]].mean())

figure = raenv.figure("page", height=4)
for axes, metric in zip(figure.subplots(2), ["delay_ms", "failure_rate"], strict=True):
    raenv.plot_timeline(ues, metric, axes)
    axes.get_legend().remove()
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize=8)
figure.savefig("handover-storm.png", dpi=150)
