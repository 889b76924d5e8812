"""Evaluation of Stable-Baselines3 models behind the wrappers that they were trained with.

An environment writes `TrainingMetadata` to the model that trains on it; see
`raenv.envs.training_metadata`. `training_setup` combines that with the model's current environment
to obtain `wrappers`, `compatibility` compares it with the evaluated task, and `learned_policy`
runs the network.
"""
