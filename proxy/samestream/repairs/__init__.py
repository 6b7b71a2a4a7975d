"""Deltas in, repaired deltas out. Pure and synchronous: one small state machine a file."""
