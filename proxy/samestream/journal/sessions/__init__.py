"""Links each turn to the one that it continues."""
