"""Reproduce the tables and figures of the reference papers, and check the papers' claims."""
