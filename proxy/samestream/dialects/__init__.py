"""Backend protocols: a request out, deltas in."""
