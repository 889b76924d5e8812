"""Baseline policies, their fitting, the benchmark, and the reproductions of the papers."""
