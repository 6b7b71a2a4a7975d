"""A short cut for the commonest token: text that no stage would touch goes to the client, and is accounted for later.

Between two tokens a stream's objects leave the CPU's cache, so each one that a token need not visit is a gain.
A property test holds the lane equal to the general path.
"""

import re
from collections.abc import Callable
from typing import Any, Self

from samestream.apis.base import Encoder, Frame, event_json
from samestream.core.events import Delta
from samestream.core.record import Raw
from samestream.dialects.template import Template
from samestream.exchange.pipeline import Pipeline

Write = Callable[[bytes], None]
_LONGEST = 1 << 16  # bytes; closing a lane of this length takes a fraction of a millisecond


class Lane:
    """While it is open, nothing else may use its pipeline or its encoder."""

    __slots__ = ("_carried", "_frame", "_pipeline", "_room", "_template", "_trigger", "_write")

    def __init__(
        self, pipeline: Pipeline, template: Template, trigger: re.Pattern[str], frame: Frame, write: Write, room: int
    ) -> None:
        self._pipeline = pipeline
        self._template = template
        self._trigger = trigger
        self._frame = frame
        self._write = write
        self._room = min(room, _LONGEST)
        self._carried: list[Any] = []  # read, text, time, read, ...: freed tuples would pin pages of memory

    @classmethod
    def open(cls, pipeline: Pipeline, encoder: Encoder, write: Write, room: int) -> Self | None:
        """For at most `room` bytes of events like the last, if decoder, stages and encoder are all ready for that."""
        if template := pipeline.decoder.template:
            sample = template.delta("text")
            if (frame := encoder.frame(sample)) and (trigger := pipeline.normalizer.trigger(sample.index)):
                return cls(pipeline, template, trigger, frame, write, room)
        return None

    def carry(self, data: bytes, at: int) -> bool:
        """A read that it refuses is for the pipeline, once the lane is closed."""
        self._room -= len(data)
        if self._room < 0 or not (text := self._template.text(data)) or self._trigger.search(text):
            return False
        self._write(event_json(text).join(self._frame))
        self._carried += data, text, at
        return True

    def close(self, raw: Raw) -> list[Delta]:
        """Adds its reads to `raw`, and returns what the client was sent."""
        if not self._carried:
            return []
        reads, texts, times = (self._carried[start::3] for start in range(3))
        raw.pieces += reads
        raw.times += times
        self._pipeline.normalizer.feed([self._template.delta("".join(texts))])  # the loop guard has to see it
        return list(map(self._template.delta, texts, times))
