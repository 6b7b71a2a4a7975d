"""Backend bytes in, repaired deltas out. Pure and synchronous, so it also runs on recorded bytes."""
