"""Asks a backend: where a request goes, how it is sent, and the loop that tries again."""
