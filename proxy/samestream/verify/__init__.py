"""Measures a deployment, for the `verify` command and for the proxy's own checks of its replicas."""
