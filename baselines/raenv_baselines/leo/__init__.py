"""Baselines for the LEO satellite: Step 3 rules, barring, beams and detectors."""
