"""Baselines for the choice of satellite."""
