"""The journal in PostgreSQL, shared by any number of proxies."""

import copy
import re
import secrets
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from samestream.core.clock import monotonic
from samestream.core.errors import UsageError
from samestream.journal.database import FORMAT, SCHEMA, Database, IfOlder, Lock, Unavailable, describe
from samestream.journal.storage.migrations import require_format
from samestream.journal.storage.postgres_size import PostgresSize

_TYPES = {
    "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "key": "BIGINT PRIMARY KEY",
    "blob": "BYTEA",
    "clustered": "",
}
_READERS_SECONDS = 3  # how long `rewrite` waits for older transactions to end
_OLDER_TRANSACTIONS = (
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND GREATEST(age(backend_xmin), age(backend_xid)) >= age(CAST(? AS xid))"
)
# Writers take turns, as in SQLite. So `seq` is the order of commits, and counting parts cannot deadlock.
_TAKE_TURN = {
    "records": f"SELECT pg_advisory_xact_lock({int.from_bytes(b'same')})",
    "proxies": f"SET LOCAL synchronous_commit = off; SELECT pg_advisory_xact_lock({int.from_bytes(b'peer')})",
}
_NOT_ANSWERING = re.compile(r"^(?!.*FATAL)|FATAL: +(the database system is|sorry, too many)")
_PATIENCE = {
    "connect_timeout": "5",
    "tcp_user_timeout": "15000",
    "keepalives_idle": "10",
    "application_name": "samestream",
}
# A pooler may give each transaction another session. So there are no session settings and no prepared statements.
_TIMEOUTS = "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '30s'"
_TABLE = re.compile(
    r"\b(FROM|JOIN|INTO|UPDATE|TABLE|ON|DROP INDEX) "
    r"(meta|exchanges\w*|details|parts|part_data|pins|turns|proxies)\b(?!\.)"
)


class Postgres(Database):
    types = _TYPES
    like_in_any_case = "ILIKE"

    def __init__(self, url: str, create: bool, if_older: IfOlder, may_be_down: bool = False) -> None:
        """With `may_be_down`, a database that does not answer is opened later, by `follow`."""
        self.where = describe(url)
        try:
            self._parameters: dict[str, Any] = _PATIENCE | conninfo_to_dict(url)
        except psycopg.Error:  # its message would quote the password
            raise UsageError(f"{self.where} is not a valid URL; percent-encode the password") from None
        self._secrets = [unquote(found) for found in re.findall(r"(?<=:)[^/]*(?=@)", url)]
        self._connection: psycopg.Connection[Any] | None = None
        self._in_transaction = False
        self._size = PostgresSize(self)
        self._create = create
        self._if_older = if_older
        self.is_open = False
        try:
            self._open()
        except (Unavailable, UsageError) as error:
            if may_be_down and not self._connection and _NOT_ANSWERING.search(str(error)):
                return
            self.close()
            cause = f"the journal at {self.where} cannot be opened: {error}"
            raise (error if isinstance(error, UsageError) else UsageError(cause)) from None

    def _open(self) -> None:
        self._set_up(self._create)
        require_format(self, self._if_older)
        self.is_open = True

    def another(self, may_create: bool = True) -> Database:
        """It connects when it is first used."""
        other = copy.copy(self)
        other._connection = None
        other._in_transaction = False
        other._size = PostgresSize(other)
        return other

    def follow(self) -> str | None:
        if self.is_open:
            return None
        try:
            self._open()
        except UsageError as error:
            raise Unavailable(error) from None
        return "reached"

    def _set_up(self, create: bool) -> None:
        if create and not self._tables():
            with self.transaction():
                if not self._tables():  # another replica may have been quicker
                    if not self.run("SELECT 1 FROM pg_namespace WHERE nspname = 'samestream'"):
                        self.run("CREATE SCHEMA samestream")
                    for statement in SCHEMA:
                        self.run(statement.format(**_TYPES))
                    self.run(
                        "INSERT INTO meta VALUES ('secret', ?), ('format', ?)", [secrets.token_hex(32), str(FORMAT)]
                    )
        if not (tables := self._tables()):
            raise UsageError(f"there is no journal at {self.where}")
        if "meta" not in tables or not self.format():
            raise UsageError(f"the schema `samestream` in {self.where} is not a journal. It was left as it is.")

    def format(self) -> int:
        found = self.run("SELECT value FROM meta WHERE name = 'format'")
        return int(found[0][0]) if found else 0

    def set_format(self, number: int) -> None:
        self.run("UPDATE meta SET value = ? WHERE name = 'format'", [str(number)])

    def _tables(self) -> list[str]:
        return [name for (name,) in self.run("SELECT tablename FROM pg_tables WHERE schemaname = 'samestream'")]

    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        # An idle connection may have died unnoticed, in a restart of the server.
        may_retry = self._connection is not None and not self._in_transaction
        try:
            if not self._connection or self._connection.closed:
                if self._in_transaction:
                    raise Unavailable("the connection was lost")
                self._connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._parameters)
            cursor = self._connection.execute(
                _TABLE.sub(r"\1 samestream.\2", statement).replace("?", "%s"), values or None
            )
            return cursor.fetchall() if cursor.description else []
        except (psycopg.DataError, psycopg.IntegrityError):
            raise
        except psycopg.Error as error:
            if self._connection and self._connection.closed and not self._in_transaction:
                self._connection = None
                if may_retry:
                    return self.run(statement, values)
            reason = str(error).partition("\n")[0]
            for secret in filter(None, self._secrets):
                reason = reason.replace(secret, "[hidden]")
            raise Unavailable(reason) from None
        finally:
            if statement in ("COMMIT", "ROLLBACK"):
                self._in_transaction = False

    def begin(self, writing: bool, lock: Lock) -> None:
        # A writer has to see what was committed while it waited for its turn, whatever the database's default is.
        self.run(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writing else 'REPEATABLE READ READ ONLY'}; {_TIMEOUTS}")
        self._in_transaction = True
        if writing:
            self.run(_TAKE_TURN[lock])

    def measure_more(self) -> bool:
        return self._size.measure_more()

    def size(self) -> int:
        return self._size.total()

    def reclaim(self) -> None:
        """Does nothing, because autovacuum reclaims the space."""

    def rewrite(self) -> None:
        """Also runs ANALYZE, because the planner's statistics hold samples of the deleted rows."""
        tables = [f"samestream.{name}" for name in ("exchanges", "details", "part_data", "turns")]
        files = f"SELECT {', '.join(f'pg_relation_filenode({table!r})' for table in tables)}"
        # VACUUM copies the deleted rows that an older transaction can still see.
        newest = self.run("SELECT xid(pg_current_xact_id())::text")[0][0]
        deadline = monotonic() + _READERS_SECONDS
        while self.run(_OLDER_TRANSACTIONS, (newest,)):
            if monotonic() > deadline:
                raise Unavailable("an open transaction can still see the deleted rows; end it, and run this again")
            time.sleep(0.05)
        before = self.run(files)[0]
        self.run(f"VACUUM (FULL, ANALYZE) {', '.join(tables)}")
        if set(before) & set(self.run(files)[0]):  # VACUUM skips the tables of other roles, with only a warning
            raise Unavailable("the rows are deleted, but still in the files; run this again as the tables' owner")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
