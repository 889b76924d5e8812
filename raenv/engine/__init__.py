"""Runs any system's slot on a batch of environments: arrivals, retries, rewards and counters."""
