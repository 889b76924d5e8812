"""Random access to a LEO satellite. `slot` has the four steps, and `waveform` the receiver."""
