"""Detectors give each preamble's zone a class: 0 for idle, up to K for K or more UEs."""
