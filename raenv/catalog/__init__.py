"""The names that users type: environment ids, agents, detectors, scenarios and schemes."""
