import itertools

import click

from samestream.cli.journal_options import as_json, opened, with_journal, with_selection
from samestream.cli.output import print_json
from samestream.cli.records import LIST_HEADING, list_line, show_record
from samestream.config.load import Setup
from samestream.journal.selection import Selection


@click.group("log")
def command() -> None:
    """Read and manage the journal."""


@command.command("list")
@with_journal
@with_selection
@click.option("-n", "--limit", type=click.IntRange(0), default=50, show_default=True, help="How many; 0 for all.")
@as_json
def list_(setup: Setup, selection: Selection, limit: int, as_json: bool) -> None:
    """List the latest exchanges, the newest last."""
    with opened(setup.config.journal.url) as store:
        newest = store.select(selection, bodies=False, newest_first=True)
        records = list(itertools.islice(newest, limit or None))[::-1]
    if as_json:
        print_json([record.summary() for record in records])
    elif records:
        click.echo("\n".join([LIST_HEADING, *map(list_line, records)]))
    else:
        click.echo("No exchange matches." if selection != Selection() else "The journal is empty.", err=True)


@command.command()
@click.argument("exchange_id", metavar="ID")
@with_journal
@as_json
def show(setup: Setup, exchange_id: str, as_json: bool) -> None:
    """Show one exchange. ID is an x-samestream-id, or its first characters."""
    with opened(setup.config.journal.url) as store:
        record = store.find(exchange_id)
    if as_json:
        print_json(record.to_json())
    else:
        show_record(record)


@command.command()
@with_journal
@with_selection
def export(setup: Setup, selection: Selection) -> None:
    """Write exchanges to standard output as JSON Lines, the oldest first."""
    with opened(setup.config.journal.url) as store:
        for record in store.select(selection, bodies=True):
            print_json(record.to_json(), indent=False)
