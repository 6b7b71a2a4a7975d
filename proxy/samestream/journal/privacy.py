"""What of a record may be stored."""

from dataclasses import replace

from samestream.config.schema import JournalConfig
from samestream.core.record import Record


def storable(record: Record, config: JournalConfig) -> Record:
    if config.bodies:
        return record
    # A backend's error message may quote the prompt, and a rule may inject any text.
    error = record.error and record.error | {"message": ""}
    figures = {name: value if isinstance(value, int | float) else None for name, value in record.injected.items()}
    no_bodies = replace(record, request=None, sent=None, raw=None, deltas=None, response=None)
    return replace(no_bodies, preview="", error=error, injected=figures)
