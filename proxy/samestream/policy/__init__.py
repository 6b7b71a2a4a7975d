"""Applies rules and defaults to a request, and computes its fingerprint."""
