"""The life of one request: the only layer that joins the parts."""
