"""Renderers of an environment's last complete slot. They never modify the state."""
