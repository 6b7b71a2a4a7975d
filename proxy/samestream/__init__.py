"""The same stream from every backend, the same answer every time, and a record that proves it."""

__version__ = "0.1.0"
