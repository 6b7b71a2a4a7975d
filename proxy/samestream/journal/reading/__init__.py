"""Look-ups, lists, sums and exports."""
