import contextlib
import itertools
import shlex
import sys
import time
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import uvloop

from samestream.cli.backend_options import (
    api_key_option,
    checked_label,
    default_model,
    dialect_option,
    prompts_option,
    same_model_option,
    tolerance_option,
)
from samestream.cli.comparisons import counts_line, show_changed_questions, show_differing
from samestream.cli.journal_options import Journal, as_json, with_journal, with_selection
from samestream.cli.output import OUTPUT_FILE, print_json, progress
from samestream.console.pages import render_report
from samestream.core.errors import ApiError, UsageError
from samestream.core.jsonio import Object
from samestream.core.record import Record, new_id
from samestream.core.request import Sampling
from samestream.core.text import one_line, percent
from samestream.diff.comparison import comparable
from samestream.exchange.local import local_proxy
from samestream.exchange.peers import in_step
from samestream.journal.opening import is_export, open_store
from samestream.journal.reading.lookup import is_resumed
from samestream.journal.reading.reader import Reader
from samestream.journal.reading.thoughts import Thoughts
from samestream.journal.selection import Selection
from samestream.journal.storage.store import Store
from samestream.policy.plan import Policy
from samestream.tools.replay import Replay, Report, renormalized
from samestream.tools.sending import BackendGone, until_interrupted
from samestream.upstream.hosting import address_of
from samestream.upstream.replica import Replica
from samestream.verify.deployment import backend_at
from samestream.verify.prompt_file import read_prompts

_MOST_SHOWN = 10


@click.command("replay")
@click.option("--upstream", metavar="URL", help="The backend to send the recorded requests to.")
@click.option("--renormalize", is_flag=True, help="Use no backend: run today's rules over the recorded raw answers.")
@dialect_option
@api_key_option
@prompts_option
@click.option("--model", "new_model", metavar="NAME", help="Request this model instead of the recorded model.")
@click.option(
    "--sampling",
    type=click.Choice(typing.get_args(Sampling)),
    help="The sampling mode of the new requests.  [default: as recorded]",
)
@click.option(
    "--repeat",
    type=click.IntRange(1),
    default=1,
    help="Send each request this many times, to measure how much the backend itself varies.",
)
@click.option(
    "--concurrency", type=click.IntRange(1), default=1, show_default=True, help="How many requests to send at a time."
)
@click.option(
    "--label", help="The new run's label. A label that was used before resumes that run.  [default: replay-TIME]"
)
@same_model_option
@tolerance_option
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    default=1.0,
    show_default=True,
    help="Exit with status 1 if a smaller share of the answers agrees with the recording.",
)
@click.option("--html", type=OUTPUT_FILE, help="Write an HTML report to this file.")
@with_journal
@with_selection(model_flag="--recorded-model")
@click.option("-n", "--limit", type=click.IntRange(1), help="Replay only this many of the latest exchanges.")
@as_json
def command(
    journal: Journal,
    selection: Selection,
    limit: int | None,
    threshold: float,
    html: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Unless the filters ask for them, failed exchanges and earlier replays are left out.

    With --prompts, each prompt is first sent once, and that answer is the recording.
    """
    renormalize = options.pop("renormalize")
    prompts = list(read_prompts(file).values()) if (file := options.pop("prompts")) else []
    if renormalize == bool(options["upstream"]):
        raise UsageError("give either --upstream URL or --renormalize")
    if prompts and (renormalize or limit or selection != Selection()):
        raise UsageError("--prompts takes the place of the journal's requests, so omit filters and --renormalize")
    with journal.opened(create=bool(prompts)) as store:
        ids = [] if prompts else _chosen(store, selection, limit, renormalize, options["label"])
        rounds = options["repeat"]
        records = (record for seq in ids if (record := store.load(seq, bodies=True)) and comparable(record))
        with progress("Replayed", len(ids) * (1 if renormalize else rounds) + len(prompts) * (rounds + 1)) as advance:
            if renormalize:
                report = _renormalize(journal, records, advance)
            else:
                report = uvloop.run(_replay(journal, records, prompts, advance, **options))
    if not report.comparisons and not report.interrupted:
        raise UsageError(
            f"the selected exchanges were stored without their {'raw answers' if renormalize else 'bodies'}"
        )
    if html:
        html.write_text(render_report(report), encoding="utf-8")
    if as_json:
        print_json(report.to_json())
    else:
        _show(report)
    same, count = report.cross_agreement
    sys.exit(1 if report.interrupted or same / count < threshold else 0)


def _chosen(store: Store, selection: Selection, limit: int | None, renormalize: bool, label: str | None) -> list[int]:
    if not (selection.outcome or renormalize):
        selection = selection._replace(outcome="ok")
    seqs = []
    for seq, record in store.numbered(selection, bodies=False, newest_first=True):
        unasked = (record.replay_of and not selection.run) or (record.outcome == "cancelled" and not selection.outcome)
        is_own = label and record.run in (label, f"{label}-first") and record.run != selection.run
        if record.is_generation and not (unasked or is_own or is_resumed(store, record)):
            seqs.append(seq)
            if len(seqs) == limit:
                break
    if not seqs:
        raise UsageError(f"no chat or completion in {store.database.where} matches")
    return seqs[::-1]


def _renormalize(journal: Journal, records: Iterator[Record], advance: Callable[[], None]) -> Report:
    report = Report("Today's rules on recorded answers")
    policy = Policy(journal.setup)
    for record in records:
        if result := renormalized(record, journal.setup, policy):
            report.results.append(result)
        advance()
    return report


async def _replay(
    journal: Journal,
    records: Iterator[Record],
    prompts: list[Object],
    advance: Callable[[], None],
    upstream: str,
    dialect: str,
    api_key: str | None,
    new_model: str | None,
    sampling: str | None,
    repeat: int,
    concurrency: int,
    label: str | None,
    same_model: bool,
    tolerance: float,
) -> Report:
    setup = journal.setup
    own = backend_at(upstream, dialect, api_key, setup)
    name = Replica(address_of(own.url[0])).authority
    where = None if is_export(journal.where) else journal.where
    rules = [
        rule.model_copy(update={"backend": None, "shadow": None} | ({"model": None} if new_model else {}))
        for rule in setup.config.rules
    ]
    label = checked_label(label) if label else f"replay-{time.strftime('%Y%m%d-%H%M%S')}-{new_id()[-4:]}"
    report = Report(f"Replay on {name}", label if where else None)
    async with local_proxy(setup, {name: own}, rules, where) as gateway, contextlib.AsyncExitStack() as stack:
        if not where:  # an export takes no new records, but it has the thoughts that the originals were given
            reader = Reader(open_store(journal.where))
            stack.push_async_callback(reader.close)
            gateway.thoughts = Thoughts(reader)
        backend = gateway.backends[name]
        replay = Replay(gateway, setup, label, new_model, sampling, repeat, tolerance)
        resumes = bool(where and setup.config.journal.bodies)
        if resumes:
            await gateway.resume([label, f"{label}-first"], checks_backend=not same_model)
            await stack.enter_async_context(in_step(lambda: gateway))
            gateway.start_backends()
        try:
            await backend.identify({})
        except ApiError as error:
            raise UsageError(error.message) from None
        unnamed = not new_model and any("model" not in prompt for prompt in prompts)
        model = await default_model(backend) if unnamed else ""

        async def send_all() -> None:
            first = await replay.record(prompts, model, concurrency, advance)
            await replay.all(itertools.chain(first, records), report, concurrency, advance)

        advice = f" To resume, add --label {shlex.quote(label)}" if resumes else ""
        try:
            report.interrupted = await until_interrupted(send_all())
        except BackendGone as error:
            raise UsageError(f"{error}. {len(report.comparisons):,} answers were compared.{advice}") from None
        if report.interrupted and advice:
            click.echo(advice.strip(), err=True)
    return report


def _show(report: Report) -> None:
    show_differing([result.shown for result in report.finished], _MOST_SHOWN)
    show_changed_questions(report.comparisons, _MOST_SHOWN)
    click.secho(one_line(report.title) + (" (interrupted)" if report.interrupted else ""), bold=True)
    lines = {"Verdicts": counts_line(report.comparisons)}
    for name, (same, count) in (
        ("Agreement with the recording", report.cross_agreement),
        ("Agreement with itself", report.self_agreement),
    ):
        if count:
            lines[name] = f"{same} of {count} ({percent(same, count)})"
    for name, sides in report.latency().items():
        times = (f"{side} p50 {own['p50']:.2f} s, p95 {own['p95']:.2f} s" for side, own in sides.items())
        lines["First output" if name == "first_output" else "Whole answer"] = "; ".join(times)
    if report.run:
        lines["New run"] = one_line(report.run)
    for name, value in lines.items():
        click.echo(f"  {name:30}{value}")
