"""Deltas in, repaired deltas out. Pure and synchronous: each file holds a small state machine."""
