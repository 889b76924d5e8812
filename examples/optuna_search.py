"""Search PPO's hyperparameters with Optuna, and prune unpromising trials.

python examples/optuna_search.py [STEPS]     (needs optuna)
"""

import sys
import tempfile
from pathlib import Path

import optuna

import raenv
from raenv_agents.training import train

steps = int(sys.argv[1]) if sys.argv[1:] else 300_000
ENV_ID, TRIAL_COUNT = "LeoRach-v0", max(2, steps // 20_000)


class Pruning(raenv.MetricsCallback):
    """Reports each rollout's reward to the trial, and stops the training if it is pruned."""

    def __init__(self, trial):
        super().__init__()
        self.trial, self.pruned = trial, False

    def _on_rollout_end(self):
        super()._on_rollout_end()
        self.trial.report(self.history[-1]["reward"], len(self.history))
        self.pruned = self.trial.should_prune()

    def _on_step(self):
        return super()._on_step() and not self.pruned


def run_trial(trial):
    hyperparameters = {
        "steps": steps,
        "learning_rate": trial.suggest_float("learning_rate", 1e-4, 2e-2, log=True),
        "gamma": trial.suggest_float("gamma", 0.5, 0.99),
    }
    pruning = Pruning(trial)
    run_directory = Path(output_directory, str(trial.number))
    run = train(ENV_ID, run_directory, hyperparameters=hyperparameters, callback=pruning)
    if pruning.pruned:
        raise optuna.TrialPruned
    # Select on seeds other than those that you will report.
    return raenv.compare(ENV_ID, run, seeds=range(1000, 1004))["reward"][0]


with tempfile.TemporaryDirectory() as output_directory:
    pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=15)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner, direction="maximize"
    )
    study.optimize(run_trial, TRIAL_COUNT)
    agents = {
        "p-star": "p-star",
        "best trial": Path(output_directory, str(study.best_trial.number)),
    }
    print(study.best_params)
    print(raenv.compare(ENV_ID, agents)[["agent", "delay_ms", "delay_ms_ci", "reward"]])
