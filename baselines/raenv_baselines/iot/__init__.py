"""Baselines for satellite IoT."""
