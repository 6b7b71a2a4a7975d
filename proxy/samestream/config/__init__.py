"""The configuration file and the packs: schema and loading."""
