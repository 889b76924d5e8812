"""What a system declares and calls: settings, records, stages, random streams and metrics."""
