"""Reads, mends and checks the JSON that a model writes."""
