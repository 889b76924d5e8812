"""Training under `constraints`, by a Lagrange multiplier for each."""
