"""Satellite IoT without a preamble: UEs send replicas of their packet in a window."""
