"""Handles one request from start to end. This is the only layer that joins the other parts."""
