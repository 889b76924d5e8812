"""Adapters that make policies of functions, modules, SB3 models and run directories."""
