"""What the rules make of a request: settings, defaults and the fingerprint."""
