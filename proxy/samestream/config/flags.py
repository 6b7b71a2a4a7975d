"""Finds a setting in the flags or in the environment."""

import os
from collections.abc import Mapping


def given(flags: Mapping[str, str | None], name: str) -> tuple[str, str] | None:
    """A flag's value, and the flag or variable that gave it."""
    if (value := flags.get(name)) is not None:
        return value, f"--{name.replace('_', '-')}"
    variable = f"SAMESTREAM_{name.upper()}"
    value = os.environ.get(variable)
    # Kubernetes sets SAMESTREAM_PORT=tcp://… when a Service is called samestream.
    return (value, variable) if value and not value.startswith("tcp://") else None
