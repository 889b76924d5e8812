"""Utilities that depend on no system: errors, caching, progress, seeds and torch helpers."""
