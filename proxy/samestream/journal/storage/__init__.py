"""Tables, packing and migrations, on SQLite and on PostgreSQL."""
