"""Where exchanges are kept."""
