"""Departures from the paper's slot, which `selection` selects from the settings."""
