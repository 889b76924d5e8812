"""Baselines for a node of the shared channel."""
