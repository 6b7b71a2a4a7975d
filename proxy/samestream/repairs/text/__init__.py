"""Repairs of an answer's text and reasoning."""
