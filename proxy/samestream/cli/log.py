import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import BinaryIO

import click

from samestream.cli.journal_options import Journal, as_json, with_journal, with_selection
from samestream.cli.output import print_json, progress
from samestream.cli.records import LIST_HEADING, list_line, session_row, show_record, table
from samestream.config import units
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.text import json_text, printable
from samestream.journal.database import Unavailable
from samestream.journal.deleting import Retention, erase, to_erase
from samestream.journal.opening import import_records
from samestream.journal.privacy import storable
from samestream.journal.reading.exports import read_export
from samestream.journal.reading.reports import GROUPS, sum_usage
from samestream.journal.reading.session_reports import mooncake_trace, sum_sessions
from samestream.journal.reading.training import chat_lines, token_lines, whole_conversations
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

_FOLLOW_SECONDS = 0.2


command = click.Group("log")


@command.command("list")
@with_journal
@with_selection()
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, 10**9),
    default=50,
    show_default=True,
    help="How many exchanges to list; 0 lists all.",
)
@click.option(
    "-f", "--follow", is_flag=True, help="Keep listing new exchanges. With --json, print one object per line."
)
@as_json
def list_(journal: Journal, selection: Selection, limit: int, follow: bool, as_json: bool) -> None:
    """List the latest exchanges, the newest last."""
    with journal.opened() as store:
        seen = store.last_seq()
        newest = store.select(selection, bodies=False, newest_first=True, upto=seen)
        records = [record.without_bodies() for record in itertools.islice(newest, limit or None)][::-1]
        if follow:
            _follow(store, selection, records, seen, as_json)
        elif as_json:
            print_json([record.summary() for record in records])
        elif records:
            click.echo("\n".join([LIST_HEADING, *map(list_line, records)]))
        else:
            click.echo("No exchange matches." if selection != Selection() else "The journal is empty.", err=True)


def _require_choice(ids: tuple[str, ...], selection: Selection, everything: bool) -> None:
    if "" in selection:  # an unset shell variable must not select everything
        raise UsageError("a filter is empty")
    if bool(ids) == (everything or selection != Selection()):
        raise UsageError("give either ids, or filters such as --key or --model, or --all")


def _follow(store: Store, selection: Selection, records: Iterable[Record], seen: int, as_json: bool) -> None:
    if not as_json:
        click.echo(LIST_HEADING)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            for record in records:
                click.echo(json_text(record.summary()) if as_json else list_line(record))
            time.sleep(_FOLLOW_SECONDS)
            try:
                after = 0 if store.database.follow() else seen
            except Unavailable:  # the file was moved away, and the proxy has not made the new one yet
                records = ()
                continue
            seen = max(after, store.last_seq())
            records = store.select(selection, bodies=False, after=after, upto=seen)


@command.command()
@click.argument("exchange_id", metavar="ID")
@with_journal
@click.option("--all", "everything", is_flag=True, help="Also show the history, the whole requests and the raw answer.")
@as_json
def show(journal: Journal, exchange_id: str, everything: bool, as_json: bool) -> None:
    """Show one exchange: its new messages and its answer. ID is an x-samestream-id, or its first characters."""
    with journal.opened() as store:
        record = store.find(exchange_id)
    if as_json:
        print_json(record.to_json())
    else:
        show_record(record, everything, journal.setup)


@command.command()
@with_journal
@with_selection()
@click.option(
    "--format",
    "form",
    type=click.Choice(["exchange", "chat", "tokens", "mooncake"]),
    default="exchange",
    show_default=True,
    help='`exchange` writes whole records. `chat` writes each conversation once, as {"messages": [...]}. '
    "`tokens` writes the token ids that servers returned. `mooncake` writes a trace that load generators replay.",
)
def export(journal: Journal, selection: Selection, form: str) -> None:
    """Print exchanges as JSON Lines, the oldest first."""
    with journal.opened() as store:
        records = store.select(selection, bodies=form in ("exchange", "tokens"), upto=store.last_seq())
        if form == "exchange":
            lines: Iterable[Object] = (record.to_json() for record in records)
        elif form == "tokens":
            lines = (
                line for record in records if selection.run or not record.replay_of for line in token_lines(record)
            )
            if first := next(lines, None):
                lines = itertools.chain([first], lines)
            else:
                raise UsageError("no selected answer has token ids; record them with `samestream run --tokens`")
        elif form == "mooncake":
            lines = mooncake_trace(
                record.without_bodies() for record in records if selection.run or not record.replay_of
            )
        else:
            seqs, unusable = whole_conversations(store, selection)
            lines = (line for seq in seqs if (record := store.load(seq, bodies=True)) for line in chat_lines(record))
            if unusable:
                click.echo(
                    f"Left out {unusable} that are not finished chats with their bodies, or are flagged.", err=True
                )
        for line in lines:
            print_json(line, indent=False)


@command.command()
@with_journal
@with_selection()
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=50, show_default=True, help="How many to list; 0 lists all."
)
@as_json
def sessions(journal: Journal, selection: Selection, limit: int, as_json: bool) -> None:
    """List the latest sessions, the newest last. `log list --session NAME` lists a session's turns."""
    with journal.opened() as store:
        found = sum_sessions(store.select(selection, bodies=False, upto=store.last_seq()))[-limit:]
    if as_json:
        print_json(list(map(asdict, found)))
    else:
        click.echo(table(list(map(session_row, found))) if found else "No session matches.", err=not found)


@command.command()
@with_journal
@with_selection()
@click.option(
    "--by",
    type=click.Choice(list(GROUPS)),
    multiple=True,
    help="Group the sums by this field. Can be repeated.  [default: key]",
)
@as_json
def usage(journal: Journal, selection: Selection, by: tuple[str, ...], as_json: bool) -> None:
    """Sum requests and tokens."""
    by = by or ("key",)
    with journal.opened() as store:
        rows = [
            dict(zip(by, group, strict=True)) | asdict(one) for group, one in sum_usage(store, selection, by).items()
        ]
    if as_json:
        print_json(rows)
    else:
        click.echo(table(rows) if rows else "No exchange matches.", err=not rows)


@command.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@with_journal
@with_selection()
@click.option("--all", "everything", is_flag=True, help="Delete every exchange.")
@click.option("--yes", is_flag=True, help="Delete without asking. Required if standard input is not a terminal.")
def delete(journal: Journal, ids: tuple[str, ...], selection: Selection, everything: bool, yes: bool) -> None:
    """Erase exchanges permanently.

    Pinned exchanges are erased too, and so are the replays and shadow copies of each erased exchange.
    """
    _require_choice(ids, selection, everything)
    with journal.opened(writing=True) as store:
        chosen = to_erase(store, selection, [store.find(one).id for one in ids])
        if chosen and not yes:
            if not sys.stdin.isatty():
                raise UsageError(f"this would delete {len(chosen)} exchanges; add --yes to do that")
            click.confirm(printable(f"Delete {len(chosen)} exchanges from {store.database.where}?"), abort=True)
        # With --yes it runs even if nothing matches, so that a second run completes a failed erase.
        count = erase(store, chosen) if chosen or yes else 0
    click.echo(f"Deleted {count}.")


@command.command("import")
@click.argument("file", type=click.File("rb"))
@with_journal
def import_(journal: Journal, file: BinaryIO) -> None:
    """Add the exchanges of an export to the journal.

    FILE may be - for standard input. Exchanges that the journal already has are skipped. If a line cannot be read, the
    command reports that line, imports the others, and exits with status 1.
    """
    problems: list[str] = []

    def unreadable(problem: str) -> None:
        problems.append(problem)
        click.echo(printable(problem), err=True)

    name = getattr(file, "name", "-")
    with progress("Imported", None) as advance:
        records = _counted(read_export(file, name, unreadable), advance)
        # A newer or foreign file must not leave an empty journal behind.
        first = list(itertools.islice(records, 1))
        if problems and not first:
            raise UsageError(f"{name} holds no exchange that `log export` wrote")
        with journal.opened(create=True) as store:
            allowed = (storable(record, journal.setup.config.journal) for record in itertools.chain(first, records))
            new, known = import_records(store, allowed)
    click.echo(f"Imported {new}; {known} were there already; {len(problems)} lines could not be read.")
    sys.exit(1 if problems else 0)


@command.command()
@with_journal
@click.option(
    "--older-than", type=units.seconds, metavar="AGE", help="Delete exchanges older than this age, such as 7d."
)
@click.option(
    "--max-size",
    type=units.size,
    metavar="SIZE",
    help="Delete the oldest exchanges until the journal fits in this size, such as 500MB.",
)
@click.option("--imported", is_flag=True, help="Also delete imported exchanges.")
def prune(journal: Journal, older_than: float | None, max_size: int | None, imported: bool) -> None:
    """Delete old exchanges that are not pinned.

    Without --older-than or --max-size, the configured retention applies.
    """
    config = journal.setup.config
    if older_than is None and max_size is None:
        older_than = config.journal.max_age
        max_size = config.journal.max_size
    retention = Retention(older_than, max_size, config.pin.ttl, imported)
    with journal.opened(writing=True) as store:
        deleted = sum(iter(lambda: retention.prune(store), 0))
        click.echo(f"Deleted {deleted}; the journal now holds {units.show_size(store.database.size())}.")


@command.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@with_journal
@with_selection()
@click.option("--all", "everything", is_flag=True, help="Remove every pin.")
def unpin(journal: Journal, ids: tuple[str, ...], selection: Selection, everything: bool) -> None:
    """Remove pins, so that the backend answers those requests again.

    ID is a pinned exchange, or any exchange that was answered from the pin.
    """
    _require_choice(ids, selection, everything)
    with journal.opened(writing=True) as store:
        records = [store.find(one) for one in ids] or store.select(selection._replace(pinned=True), bodies=False)
        count = sum(store.unpin(record.pin_key) for record in records)
    if not count:
        raise UsageError("no pin matches")
    click.echo(f"Unpinned {count}.")


@command.command()
@with_journal
def upgrade(journal: Journal) -> None:
    """Bring the journal to this release's format.

    A proxy of an older release cannot start on it afterwards.
    """
    with journal.opened(writing=True, upgrading=True) as store:
        click.echo(f"The journal has format {store.database.format()}.")


def _counted(records: Iterable[Record], advance: Callable[[], None]) -> Iterator[Record]:
    for record in records:
        yield record
        advance()
