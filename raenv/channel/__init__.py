"""Nodes that share a slotted channel without a scheduler."""
