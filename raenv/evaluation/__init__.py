"""Running agents on the simulators, and reporting what they score."""
