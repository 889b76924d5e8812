"""Fitting of the baselines' parameters to the reward.

`policies` has the base classes of the fitted baselines. They call `search`, which scores candidate
parameters through `evaluator`, and keep the result in `storage`. Under constraints,
`measurements` ranks the candidates, and `feasibility` moves the result within the limits.
"""
