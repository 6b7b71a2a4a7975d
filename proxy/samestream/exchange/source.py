"""Where an answer comes from, as the clients that wait for it see it."""

import time
from typing import Protocol

from samestream.core.events import Delta, Ending
from samestream.core.record import Record


class Listener(Protocol):
    def on_deltas(self, deltas: list[Delta]) -> None: ...
    def on_change(self) -> None: ...


class Source:
    live = False  # a backend is producing it

    def __init__(self) -> None:
        self.deltas: list[Delta] = []
        self.ending: Ending | None = None
        self.dispatched: float | None = None  # when the wait for output began, on the monotonic clock
        self.first_output: float | None = None
        self.size = 0
        self._listeners: list[Listener] = []

    def attach(self, listener: Listener) -> None:
        self.close_lane()
        self._listeners.append(listener)
        if len(self._listeners) > 1:
            self.resume()  # one slow client must not hold up the others
        if self.deltas:
            listener.on_deltas(self.deltas)

    def detach(self, listener: Listener) -> None:
        self._listeners.remove(listener)
        self.close_lane()
        self.resume()

    def lone_client(self) -> Listener | None:
        """Its only listener, looking through a source that relays it."""
        listener = self._listeners[0] if len(self._listeners) == 1 else None
        return listener.lone_client() if isinstance(listener, Source) else listener

    def close_lane(self) -> None:
        """Brings `deltas` up to date with what a lone client has been sent."""

    @property
    def worth_joining(self) -> bool:
        """Whether its answer is, or may yet become, one that is pinned."""
        return False

    def introduce(self, record: Record) -> None:
        """Adds to a record what the answer's headers tell."""

    def describe(self, record: Record) -> None:
        """Adds to a record what is known of how the answer came about."""

    def cancel(self) -> None:
        """Nobody waits for it any more."""

    def pause(self) -> None:
        """A listener cannot keep up."""

    def resume(self) -> None:
        """It has caught up."""

    def _publish(self, deltas: list[Delta]) -> None:
        if not self.deltas:
            self.first_output = time.monotonic()
        self.deltas += deltas
        for listener in self._listeners:
            listener.on_deltas(deltas)

    def _changed(self) -> None:
        for listener in self._listeners:
            listener.on_change()
