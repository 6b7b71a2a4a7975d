"""What the parent of all forked commands imports and prepares once."""

import importlib

from samestream.cli import main
from samestream.config.load import load_setup

for name in main.list_commands(None):
    main.get_command(None, name)
for name in (
    "tests.support.forked",
    "rich.progress",
    "samestream.journal.storage.postgres",
    "anthropic",
    "openai.resources",
):
    importlib.import_module(name)
load_setup({"upstream": "http://127.0.0.1:1"})
