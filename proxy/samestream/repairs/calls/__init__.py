"""Repairs of tool calls."""
