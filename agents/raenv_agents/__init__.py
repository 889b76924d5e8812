"""The papers' own methods, training with Stable-Baselines3, and pretrained policies."""
