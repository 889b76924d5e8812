"""What a satellite and a base station have in common: controls, barring and the partition."""
