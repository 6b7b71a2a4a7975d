"""Brings old journals and exports up to date when they are opened, so that all other code knows one format."""

from collections.abc import Iterator
from dataclasses import replace

from samestream.apis import openai
from samestream.apis.relayed import TokenCounts
from samestream.config.packs import Common
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.log import show_progress
from samestream.core.record import Record
from samestream.journal.database import CHANGES, FORMAT, Database, IfOlder, Unavailable
from samestream.journal.storage.format_2 import from_format_2
from samestream.journal.storage.store import Store
from samestream.policy.fingerprint import canonical, fingerprint, fingerprints_of
from samestream.policy.plan import Plan, Policy
from samestream.policy.rulebook import KEY_NAME

THINKING_MARKER = "samestream_thinking"  # in format 1, a parameter that stood for the client's wish to think
_PAGE = 500
_PROGRESS_SECONDS = 2


def require_format(database: Database, if_older: IfOlder) -> None:
    """Only a proxy, or `log upgrade`, may change the format, because older proxies cannot start on the new one."""
    if if_older == "upgrade" or database.format() >= FORMAT:
        migrate(database)
        return
    raise UsageError(
        f"{database.where} is a journal of format {database.format()}. Once all proxies that use it are upgraded, "
        f"bring it to format {FORMAT} with `samestream log upgrade`. It was left as it is."
    )


def migrate(database: Database) -> None:
    """Runs in one transaction, so a process that is killed leaves the journal as it was."""
    while not _is_current(database):
        try:
            with database.transaction():
                found = database.format()  # another process may have been quicker
                for number in range(found + 1, FORMAT + 1):
                    for statement in CHANGES[number]:
                        database.run(statement.format(**database.types))
                database.set_format(FORMAT)
                _upgrade_rows(Store(database))
            return
        except Unavailable as error:
            if database.format() == FORMAT:
                return  # the rows that an older proxy has added can wait for the next opening
            if "lock" not in str(error):
                raise Unavailable(f"it has to be upgraded to format {FORMAT}, which failed: {error}") from None
            show_progress(f"waiting to upgrade the journal, because another program has locked {database.where}")


def _is_current(database: Database) -> bool:
    found = database.format()
    if not 1 <= found <= FORMAT:
        raise UsageError(
            f"{database.where} is a journal of format {found}, and this samestream reads format {FORMAT}; "
            "upgrade samestream. The journal was left as it is."
        )
    return found == FORMAT and not database.run("SELECT 1 FROM exchanges WHERE format < 3 LIMIT 1")


def _pages(database: Database, condition: str, task: str) -> Iterator[list[int]]:
    """The `seq` of the matching exchanges, a page at a time. Logs the progress of work that takes long."""
    total = database.run(f"SELECT COUNT(*) FROM exchanges WHERE {condition}")[0][0]
    query = f"SELECT seq FROM exchanges WHERE {condition} AND seq > ? ORDER BY seq LIMIT {_PAGE}"
    done = 0
    last = 0
    shown = monotonic()
    while seqs := [seq for (seq,) in database.run(query, (last,))]:
        yield seqs
        done += len(seqs)
        last = seqs[-1]
        if monotonic() - shown >= _PROGRESS_SECONDS:
            shown = monotonic()
            show_progress(f"{task}: {done:,} of {total:,} exchanges")


def _upgrade_rows(store: Store) -> None:
    run = store.database.run
    for seqs in _pages(store.database, "format < 3", "upgrading the journal"):
        span = (seqs[0], seqs[-1])
        for seq, number in run("SELECT seq, format FROM exchanges WHERE format < 3 AND seq BETWEEN ? AND ?", span):
            if not (stored := store.load_json(seq)):
                continue
            old = Record.from_json(stored)
            new = Record.from_json(from_format_2(stored))
            if number == 1:
                new = from_format_1(new)
            if new != old or new.fallback_from:
                has_new_bodies = bool(new.attempts) or (new.resolved, new.sent) != (old.resolved, old.sent)
                store.replace(seq, new, bodies=has_new_bodies)
            store.replace_turns(seq, new)
        run("UPDATE exchanges SET format = 3 WHERE format < 3 AND seq BETWEEN ? AND ?", span)


def from_format_1(record: Record) -> Record:
    """Format 1 had no fields for the wish to think or for a drawn seed, and at first no usage for relayed routes."""
    if not record.is_generation:
        usage = record.usage
        if not usage and record.raw and record.raw.status == 200 and record.path.endswith(("/embeddings", "/rerank")):
            counts = TokenCounts()
            counts.feed(b"".join(record.raw.pieces))
            usage = counts.usage()
        return replace(record, usage=usage, resolved=_without_marker(record.resolved))
    thinking = _thinking_in(record.path, record.request or {})
    seed = record.injected.get("seed") if record.sampling == "varied" else record.seed
    # The first release also hashed Claude Code's billing line. Its chats are those without a `template`.
    may_differ = thinking is not None or (record.kind == "chat" and not record.template)
    return replace(
        record,
        thinking=thinking,
        seed=seed,
        resolved=_without_marker(record.resolved),
        outdated=may_differ and bool(record.fingerprint),
    )


def _without_marker(chat: Object | None) -> Object | None:
    return chat and {name: value for name, value in chat.items() if name != THINKING_MARKER}


def _thinking_in(path: str, body: Object) -> bool | None:
    def field(outer: str, inner: str) -> object:
        return body[outer].get(inner) if isinstance(body.get(outer), dict) else None

    if path == "/v1/messages" and field("thinking", "type"):
        return field("thinking", "type") != "disabled"
    if path == "/v1/messages" and field("output_config", "effort"):
        return False
    if path == "/v1/responses" and field("reasoning", "effort"):
        return field("reasoning", "effort") != "none"
    return None


def update_fingerprints(store: Store, policy: Policy, common: Common) -> None:
    """Gives outdated exchanges today's fingerprint, and moves their pins.

    This needs the rules, so it runs when a proxy starts in pin mode or offline mode.
    """
    for seqs in _pages(store.database, "outdated = 1", "updating the fingerprints of old exchanges"):
        with store.database.transaction():
            for seq in seqs:
                old = store.load_whole(seq)
                if old and (new := _with_todays_fingerprint(old, policy, common)):
                    store.replace(seq, new, bodies=False)


def _with_todays_fingerprint(record: Record, policy: Policy, common: Common) -> Record | None:
    """None if the exchange was made under other rules. It then stays outdated, in case those rules come back."""
    try:
        asked = openai.parse(record.translated or {}, record.kind, record.thinking)
        headers = {KEY_NAME: record.key_name, "x-samestream-run": record.run}
        matching = policy.rulebook.matching(asked.model, record.path, headers)
        # A rule may have matched on a header, which the record lacks. So the recorded positions are tried too.
        recorded = tuple(number for number in record.rules if number < len(policy.rulebook.rules))
        for rules in dict.fromkeys([recorded, matching]):
            plan = policy.plan_under(asked, rules, record.sampling or None)
            if record.thinking is None and not plan.had_nonce:
                return replace(record, outdated=False)
            former = policy.plan_under(asked._replace(thinking=None), rules, record.sampling or None)
            if (record.unmasked or record.fingerprint) in _former_fingerprints(former, record.thinking, common):
                digest, unmasked = fingerprints_of(plan, common)
                return replace(record, fingerprint=digest, unmasked=unmasked, outdated=False)
    except ApiError:  # the request was not stored, or today's limits refuse it
        return replace(record, outdated=False)
    return None


def _former_fingerprints(plan: Plan, thinking: bool | None, common: Common) -> Iterator[str]:
    """What each release of format 1 hashed: the request with or without its billing line and the marker."""
    requests = (
        plan.request,
        plan.request.with_input(plan.original.input),
        plan.request.with_params({THINKING_MARKER: thinking}),
    )
    for request in requests:
        yield fingerprint(canonical(request, plan.settings, common))
