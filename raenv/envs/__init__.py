"""Adapters from any system's simulator to Gymnasium, Stable-Baselines3 and PettingZoo."""
