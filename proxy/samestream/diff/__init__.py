"""Comparing requests and answers. Pure."""
