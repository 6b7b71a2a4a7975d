"""What the store needs from a database. Statements are written once, with `?` placeholders."""

import contextlib
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

FORMAT = 3
# {serial} counts up by itself; {blob} holds bytes.
TABLES = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    # Narrow, so that a filter can scan a million rows quickly.
    """CREATE TABLE exchanges (
        seq {serial}, id TEXT NOT NULL UNIQUE, started DOUBLE PRECISION NOT NULL, fingerprint TEXT NOT NULL,
        outcome TEXT NOT NULL, source TEXT NOT NULL, model TEXT NOT NULL, run TEXT NOT NULL, tags TEXT NOT NULL,
        answer TEXT NOT NULL, imported INTEGER NOT NULL, size BIGINT NOT NULL)""",
    "CREATE INDEX exchanges_by_fingerprint ON exchanges (fingerprint, source, seq)",
    "CREATE INDEX exchanges_by_time ON exchanges (started) WHERE imported = 0",
    "CREATE TABLE details (seq {key}, summary {blob} NOT NULL, parts {blob} NOT NULL, body {blob})",
    # The data has its own table, so that updating a use count does not rewrite an image.
    "CREATE TABLE parts (id {serial}, hash {blob} NOT NULL UNIQUE, uses BIGINT NOT NULL)",
    "CREATE TABLE part_data (id {key}, data {blob} NOT NULL)",
    "CREATE TABLE pins (key TEXT PRIMARY KEY, seq BIGINT NOT NULL UNIQUE, created DOUBLE PRECISION NOT NULL)",
)


# The tables above are those of format 1. A new journal gets these changes too, so that there is one schema.
CHANGES = {
    2: (
        # An older proxy that is still running leaves `format` at its default.
        "ALTER TABLE exchanges ADD COLUMN format INTEGER NOT NULL DEFAULT 1",
        "ALTER TABLE exchanges ADD COLUMN outdated INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX exchanges_of_format_1 ON exchanges (seq) WHERE format = 1",
        "CREATE INDEX exchanges_outdated ON exchanges (seq) WHERE outdated = 1",
        "ALTER TABLE exchanges ADD COLUMN session TEXT NOT NULL DEFAULT ''",
        "CREATE INDEX exchanges_by_session ON exchanges (session) WHERE session <> ''",
        # One row for each choice of a chat's answer, by which a later request finds it.
        """CREATE TABLE turns (
            seq BIGINT NOT NULL, choice INTEGER NOT NULL, key TEXT NOT NULL, model TEXT NOT NULL, thought {blob},
            prompt {blob}, PRIMARY KEY (seq, choice)) {clustered}""",
        "CREATE INDEX turns_by_key ON turns (key, seq)",
    ),
    # A proxy of format 2 may still be running, so its tables stay as they are. Its rows are found by their `format`.
    3: (
        "DROP INDEX exchanges_of_format_1",
        "CREATE INDEX exchanges_before_format_3 ON exchanges (seq) WHERE format < 3",
        "CREATE INDEX exchanges_imported ON exchanges (seq) WHERE imported = 1",
        "CREATE TABLE proxies (id TEXT PRIMARY KEY, beat BIGINT NOT NULL, claims {blob} NOT NULL, report {blob})",
        "INSERT INTO meta VALUES ('freed', '0')",  # bytes
    ),
}
SCHEMA = (*TABLES, *itertools.chain.from_iterable(CHANGES.values()))

# The bytes of a row in PostgreSQL, with a rough allowance for its headers and index entries.
SIZES = {
    "exchanges": "size + 400",
    "turns": "COALESCE(length(thought), 0) + COALESCE(length(prompt), 0)",
    "part_data": "length(data) + 200",
}

Item = TypeVar("Item")
Lock = Literal["records", "proxies"]
# What to do with a journal of an older format. Only SQLite can be read from a temporary copy.
IfOlder = Literal["upgrade", "copy", "refuse"]


def describe(where: str) -> str:
    """A journal's location without its credentials."""
    return re.sub(r"://.*@", "://", where).partition("?")[0] if "://" in where else where


def batches(items: Iterable[Item], size: int = 1000) -> Iterator[tuple[str, list[Item]]]:
    """Lists short enough for one statement, each with its placeholders."""
    source = iter(items)
    while batch := list(itertools.islice(source, size)):
        yield ",".join("?" * len(batch)), batch


def rows_of(columns: int, count: int) -> str:
    """The placeholders that follow VALUES."""
    return ",".join([f"({','.join('?' * columns)})"] * count)


class Unavailable(Exception):
    """The database is locked, full or out of reach. Trying again later may work."""


class Database(ABC):
    """One connection, for one thread at a time."""

    where: str  # the location without credentials, so safe to show
    types: Mapping[str, str]  # what stands for the placeholders in `SCHEMA`
    like_in_any_case: str  # the SQL operator; `lower()` would double the time of a scan
    is_open = True  # False until a database that was down at the start has answered
    file_changes = 0  # how often `follow` has opened another file

    def follow(self) -> str | None:
        """Reopens the journal if the file at its path has changed, and returns what happened to the old file."""
        return None

    def flush(self) -> None:  # noqa: B027
        """Does maintenance while there is nothing to commit."""

    def measure_more(self) -> bool:
        """Does a short part of the work of `size`. Returns whether there is more to do."""
        return False

    @abstractmethod
    def another(self, may_create: bool = True) -> "Database":
        """A second connection, for another thread. `may_create` lets it replace a file that has gone."""

    @abstractmethod
    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def begin(self, writing: bool, lock: Lock) -> None: ...

    @abstractmethod
    def format(self) -> int: ...

    @abstractmethod
    def set_format(self, number: int) -> None: ...

    @abstractmethod
    def size(self) -> int:
        """Bytes in use."""

    @abstractmethod
    def reclaim(self) -> None:
        """Gives the space of deleted rows back."""

    @abstractmethod
    def rewrite(self) -> None:
        """Rewrites the database's files, so that no trace of a deleted row stays in them."""

    @abstractmethod
    def close(self) -> None: ...

    @contextlib.contextmanager
    def transaction(self, writing: bool = True, lock: Lock = "records") -> Iterator[None]:
        """Writers with the same `lock` take turns."""
        try:
            self.begin(writing, lock)
            yield
            self.run("COMMIT")
        except BaseException:
            with contextlib.suppress(Unavailable):
                self.run("ROLLBACK")
            raise
