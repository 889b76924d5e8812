"""Pilot contention in crowded massive MIMO. `slot` has SUCRe's four steps."""
