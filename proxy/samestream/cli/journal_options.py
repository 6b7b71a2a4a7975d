"""The options of every command that reads the journal."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import click

from samestream.config import units
from samestream.config.flags import default_journal, flagged_journal, given
from samestream.core.errors import UsageError
from samestream.core.repair import Flag, Repair
from samestream.journal.database import IfOlder, Unavailable
from samestream.journal.opening import is_export, open_store
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store

if TYPE_CHECKING:
    from samestream.config.load import Setup

Command = Callable[..., Any]
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Journal:
    """The journal that a command was pointed to."""

    def __init__(self, flags: dict[str, str | None]) -> None:
        self.flags = flags

    @functools.cached_property
    def setup(self) -> "Setup":
        from samestream.config.load import load_setup  # slow to import; most commands need only the journal's location

        return load_setup(self.flags)

    @property
    def where(self) -> str:
        if found := given(self.flags, "journal"):
            where = flagged_journal(*found)
        else:
            where = self.setup.config.journal.url if given(self.flags, "config") else default_journal()
        if not where:
            raise UsageError("the journal is off; name one with --journal")
        return where

    @contextlib.contextmanager
    def opened(self, create: bool = False, writing: bool = False, upgrading: bool = False) -> Iterator[Store]:
        if writing and is_export(self.where):
            raise UsageError(f"{self.where} is an export, which can only be read")
        if_older: IfOlder = "refuse" if create or writing else "copy"
        with contextlib.closing(open_store(self.where, create, "upgrade" if upgrading else if_older)) as store:
            try:
                yield store
            except Unavailable as error:
                raise UsageError(f"the journal at {store.database.where} failed: {error}") from None


def with_journal(command: Command) -> Command:
    """Adds --journal and --config, and passes `journal`."""

    @click.option(
        "--journal",
        metavar="WHERE",
        help="The journal: a SQLite path, postgresql://… or an export file.  "
        "[default: the configured journal, or $XDG_STATE_HOME/samestream/journal.db]",
    )
    @click.option("--config", metavar="FILE", help="A configuration file that names the journal.")
    @functools.wraps(command)
    def wrapped(journal: str | None, config: str | None, **options: Any) -> Any:
        return command(journal=Journal({"journal": journal, "config": config}), **options)

    return wrapped


def with_selection(model_flag: str = "--model") -> Callable[[Command], Command]:
    """Adds the filters, and passes `selection`."""
    return lambda command: _with_filters(command, model_flag)


def _with_filters(command: Command, model_flag: str) -> Command:

    @click.option(model_flag, "model", metavar="GLOB", help="Only exchanges whose requested model matches this glob.")
    @click.option(
        "--since",
        type=units.moment,
        metavar="WHEN",
        help="Only exchanges since this time: an age such as 2h, or a local ISO time.",
    )
    @click.option(
        "--until",
        type=units.moment,
        metavar="WHEN",
        help="Only exchanges before this time: an age such as 2h, or a local ISO time.",
    )
    @click.option(
        "--outcome", type=click.Choice(["ok", "error", "cancelled"]), help="Only exchanges with this outcome."
    )
    @click.option(
        "--flag",
        type=click.Choice([flag.value for flag in Flag]),
        multiple=True,
        help="Only exchanges with this flag. Repeat to require several flags.",
    )
    @click.option(
        "--repair",
        type=click.Choice([repair.value for repair in Repair]),
        multiple=True,
        metavar="NAME",
        help="Only exchanges that needed this repair, such as cut_stop. Repeat to require several repairs.",
    )
    @click.option("--run", metavar="LABEL", help="Only exchanges sent with this x-samestream-run header.")
    @click.option("--session", metavar="NAME", help="Only exchanges of this session, as `log sessions` names it.")
    @click.option("--key", metavar="NAME", help="Only exchanges from the caller with this name in auth.keys.")
    @click.option("--replica", metavar="URL", help="Only exchanges that were sent to this replica, or to this host.")
    @click.option("--text", help="Only exchanges with this text in the request or the answer.")
    @click.option("--pinned", is_flag=True, help="Only pinned exchanges.")
    @functools.wraps(command)
    def wrapped(flag: tuple[str, ...], repair: tuple[str, ...], **options: Any) -> Any:
        names = ("model", "since", "until", "outcome", "run", "session", "key", "replica", "text", "pinned")
        filters = {name: options.pop(name) for name in names}
        return command(selection=Selection(tags=flag + repair, **filters), **options)

    return wrapped
