"""Answers that come from the journal, and shadow copies."""
