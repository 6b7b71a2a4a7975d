"""Decides which replica takes a request, and who waits. Nothing here does I/O or reads a clock."""
