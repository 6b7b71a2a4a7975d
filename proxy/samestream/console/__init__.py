"""The web page on the journal: rendered on the server, with nothing loaded from elsewhere."""
