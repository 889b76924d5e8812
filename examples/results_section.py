"""The figures and the table that a paper needs, from five trainings.

python examples/results_section.py [STEPS]

Writes results.pdf and results.tex.
"""

import sys
from pathlib import Path

import pandas as pd
from stable_baselines3 import PPO

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 3_000_000
ENV_ID, LOAD = "CrowdedMimo-v0", {"inactive_ues": 15_000}

models, curves = [], []
for seed in range(5):
    env, callback = raenv.make_sb3_env(ENV_ID, n_envs=256, **LOAD), raenv.MetricsCallback()
    options = {"n_steps": 64, "batch_size": 2048, "n_epochs": 2, "learning_rate": 3e-3}
    model = PPO(
        "MlpPolicy", env, gamma=0.9, policy_kwargs={"net_arch": [32, 32]}, seed=seed, **options
    )
    models.append(model.learn(steps, callback=callback))
    curve = pd.DataFrame(callback.history)[["timesteps", "throughput"]]
    curves.append(curve.assign(agent="PPO", training=seed))

agents = {"sucre": "sucre", "mlp-sucre": "mlp-sucre", "PPO": models}
table = raenv.compare(ENV_ID, agents, **LOAD)  # PPO's intervals are over its five trainings
ues = raenv.records(ENV_ID, agents, seeds=4, slots=1000, **LOAD)

figure = raenv.figure("page")
learning_axes, delay_axes, distance_axes = figure.subplots(1, 3)

raenv.plot(pd.concat(curves), "throughput", ax=learning_axes)
paper_throughput = table.set_index("agent")["throughput"]["mlp-sucre"]
learning_axes.axhline(paper_throughput, color=raenv.colours(agents)["mlp-sucre"], label="MLP-SUCRe")
learning_axes.legend(fontsize=8)

raenv.plot_cdf(ues, ax=delay_axes)
delay_axes.set_xlim(0, 30)

ues["distance_m"] = ues["distance_m"] // 25 * 25 + 12.5
rings = ues.assign(failure_rate=~ues["admitted"]).groupby(
    ["agent", "distance_m", "training", "seed"]
)
raenv.plot(rings["failure_rate"].mean().reset_index(), "failure_rate", ax=distance_axes)
figure.savefig("results.pdf")

# Jain's index of each UE's service: 1 over its delay, or 0 if it gave up.
service = (ues["admitted"] / ues["delay_ms"]).groupby(ues["agent"])
print("Jain's fairness index:", service.apply(lambda x: x.mean() ** 2 / (x**2).mean()), sep="\n")

latex = raenv.to_latex(table, ["throughput", "failure_rate", "attempts", "delay_ms"])
document = f"\\documentclass{{article}}\n\\begin{{document}}\n{latex}\\end{{document}}\n"
Path("results.tex").write_text(document)
print(latex)
