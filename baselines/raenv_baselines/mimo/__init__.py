"""Baselines for massive MIMO: contention rules and attempt limits."""
