"""Baselines that run on every system, and the selection of baselines for a task."""
