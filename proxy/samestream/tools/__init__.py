"""Programs built on the proxy's parts."""
