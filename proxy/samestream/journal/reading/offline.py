"""Offline mode: recorded outcomes in their order, and an explanation of each miss."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from samestream.apis import APIS
from samestream.core.errors import ApiError, unavailable
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.diff.fields import Difference, differences
from samestream.journal.database import Unavailable
from samestream.journal.reading.reader import Reader
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

_SEARCHED = 2000  # how many of the latest recordings are searched on a miss
_MOST_SHOWN = 5


class RecordingQuery(NamedTuple):
    """A request to look for."""

    path: str
    fingerprint: str
    form: Callable[[], Object]  # the canonical request that the fingerprint hashes; only a search needs it
    # Returns a recording's form under the current rules, and whether the recording was made under those rules.
    form_of: Callable[[Record], tuple[Object, bool]]
    backend: str | None = None
    key_name: str = ""  # with `auth.keys`, a caller sees only its own recordings

    def may_see(self, record: Record) -> bool:
        return not self.key_name or record.key_name == self.key_name

    def has_route_of(self, record: Record) -> bool:
        return _family(record.path) == _family(self.path)


class Miss(Exception):
    """No recording answers a request for `path`. `nearest` is the most similar one, if the route has any."""

    def __init__(self, path: str, nearest: Record | None = None, found: Sequence[Difference] = ()) -> None:
        self.path = path
        self.nearest = nearest
        self.differences = found


@dataclass
class _Outcomes:
    seqs: list[int]
    uses: Iterator[int] = field(default_factory=itertools.count)


class Offline:
    """Only the reader's single thread touches this state, which also keeps requests in order."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._known: dict[tuple[str, str | None, str], _Outcomes] = {}
        self._file_changes = 0

    async def next_outcome(self, query: RecordingQuery) -> Record:
        try:
            return await self._reader.read(lambda store: self._next(store, query))
        except Miss as miss:
            raise self.error_for(miss) from None
        except Unavailable as error:
            raise unavailable(f"the journal cannot be read: {error}", "journal_unavailable") from None

    def error_for(self, miss: Miss) -> ApiError:
        if not miss.nearest:
            return replay_miss(f"{self._reader.where} has no recording for {miss.path}")
        return replay_miss(_explain(miss.nearest, miss.differences))

    async def model_list(self, fingerprint: str) -> list[Object]:
        """The list that was recorded last."""

        def look(store: Store) -> list[Object]:
            lists = (store.load(seq, bodies=True) for seq in store.outcomes(fingerprint)[-1:])
            return [entry for record in lists if record and record.response for entry in record.response["data"]]

        return await self._reader.read(look)

    async def recorded_models(self) -> list[str]:
        return await self._reader.read(Store.models)

    def _next(self, store: Store, query: RecordingQuery) -> Record:
        key = query.fingerprint, query.backend, query.key_name
        if self._file_changes != store.database.file_changes:  # the positions were those of another file
            self._file_changes = store.database.file_changes
            self._known = {}
        if key not in self._known:
            seqs = _of_backend(store, store.outcomes(query.fingerprint), query)
            seqs = seqs or _search(store, query)
            self._known[key] = _Outcomes(seqs)
        outcomes = self._known[key]
        record = store.load(outcomes.seqs[min(next(outcomes.uses), len(outcomes.seqs) - 1)], bodies=True)
        if not record:  # pruned meanwhile
            del self._known[key]
            return self._next(store, query)
        if record.outcome == "ok" and not (record.response or record.raw):
            raise replay_miss(
                f"the recording {record.id} was stored without its answer (journal.bodies or journal.redact)"
            )
        return record


def _of_backend(store: Store, seqs: list[int], query: RecordingQuery) -> list[int]:
    """Leaves out other backends' outcomes, and refusals by the proxy's own queue."""
    records = ((seq, store.load(seq, bodies=False)) for seq in seqs)
    return [
        seq
        for seq, record in records
        if record
        and query.may_see(record)
        and query.backend in (None, record.backend)
        and (record.error or {}).get("code") != "queue_full"
    ]


def _family(path: str) -> str:
    """Groups routes by kind, so that a chat recorded in one protocol matches in the others."""
    return APIS[path].kind if path in APIS else path


def _search(store: Store, query: RecordingQuery) -> list[int]:
    """Finds recordings that have no fingerprint, or one from before an `ignore` rule was added. Raises Miss."""
    wanted = _flat(query.form())
    seqs: set[int] = set()
    nearest: tuple[float, Record, list[Difference]] | None = None
    for seq, record in itertools.islice(store.numbered(Selection(source="live"), True, newest_first=True), _SEARCHED):
        if not query.has_route_of(record) or record.request is None or not query.may_see(record):
            continue
        with contextlib.suppress(ApiError):  # a request that the backend refused may be malformed
            form, same_rules = query.form_of(record)
            found = list(itertools.islice(differences(_flat(form), wanted), 200))
            if not (found or record.fingerprint or record.replay_of):
                seqs.update(_of_backend(store, [seq], query))
            elif same_rules and not found:
                seqs.update(_of_backend(store, store.outcomes(record.fingerprint), query))
            distance = sum(difference.weight for difference in found)
            if not nearest or distance < nearest[0]:
                nearest = distance, record, found
    if seqs:
        return sorted(seqs)
    raise Miss(query.path, *nearest[1:]) if nearest else Miss(query.path)


def _flat(form: Object) -> Object:
    """Fields under the names that the client knows."""
    return {name: value for name, value in form.items() if name != "params"} | dict(form["params"])


def _explain(record: Record, found: Sequence[Difference]) -> str:
    lead = f"no recording matches; the nearest is {record.id}"
    if not found:
        other = "had other rules, headers or another backend, or had its request edited after it was exported"
        reason = "was cancelled" if record.outcome == "cancelled" else other
        return f"{lead}, which has the same body but {reason}"
    return f"{lead}, which differs in {describe_differences(found)}"


def describe_differences(found: Sequence[Difference]) -> str:
    shown = ("{}: recorded {}, now {}".format(one.path, *one.sides()) for one in found[:_MOST_SHOWN])
    more = f"; and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
    return "; ".join(shown) + more


def replay_miss(message: str) -> ApiError:
    return ApiError(404, message, "replay_miss")
