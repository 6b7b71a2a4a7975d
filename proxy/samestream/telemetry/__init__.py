"""What the proxy reports about itself."""
