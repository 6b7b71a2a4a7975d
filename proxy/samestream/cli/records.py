"""Exchanges as a terminal shows them."""

import codecs
import time

import click

from samestream.config.load import Setup
from samestream.console.attempts import ShownAttempt, shown_attempts
from samestream.console.messages import ShownMessage, shown_answer, shown_request
from samestream.core.attempt import Raw
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.text import json_text, one_line, printable, shortened_json
from samestream.journal.reading.session_reports import Session

LIST_HEADING = f"{'ID':12}  {'TIME':19}  {'OUTCOME':9}  {'MODEL':20}  {'SECONDS':>7}  {'TOKENS':>6}  PROMPT"
_COLOURS = {"ok": "green", "error": "red", "cancelled": "yellow"}


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def list_line(record: Record) -> str:
    outcome = click.style(f"{record.outcome:9}", fg=_COLOURS[record.outcome])
    tokens = record.usage.get("completion_tokens", "") if record.usage else ""
    flags = "".join(
        click.style(f"[{one_line(flag)}] ", fg="yellow") for flag in record.marks + ["pinned"] * record.pinned
    )
    return (
        f"{one_line(record.id[:12]):12}  {_when(record.started)}  {outcome}  {one_line(record.model, 19):20}  "
        f"{record.timings.get('total', 0):7.2f}  {tokens!s:>6}  {flags}{one_line(record.preview or record.path, 48)}"
    )


def session_row(session: Session) -> Object:
    cached = f"{session.cached_tokens / session.input_tokens:.0%}" if session.input_tokens else "-"
    return {
        "session": session.session,
        "started": _when(session.started),
        "turns": session.turns,
        "from_pins": session.pinned_turns,
        "input": session.input_tokens,
        "cached": cached,
        "output": session.output_tokens,
        "breaks": session.cache_breaks,
        "problems": session.problems,
        "title": session.title,
    }


def show_record(record: Record, everything: bool, setup: Setup) -> None:
    facts = record.summary() | {"started": _when(record.started), "preview": None, "attempts": None}
    for name, value in facts.items():
        if value:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else value
            click.echo(f"{name:12} {one_line(shown, 4000) if isinstance(shown, str) else json_text(shown)}")
    if not everything and record.is_generation and record.translated:
        _show_turn(record)
    else:
        _show_bodies(record)
    for number, shown in enumerate(shown_attempts(record, setup), 1):
        _show_attempt(number, shown, everything)


def _show_bodies(record: Record) -> None:
    sections = {
        "Request": record.request and shortened_json(record.request),
        "Request as understood": record.resolved and shortened_json(record.resolved),
        "Request as sent": record.sent and shortened_json(record.sent),
        "Raw answer": record.raw and not record.attempts and _raw_text(record.raw),
        "Normalized answer": record.response and shortened_json(record.response),
    }
    _show_sections(sections)


def _show_attempt(number: int, shown: ShownAttempt, everything: bool) -> None:
    attempt = shown.attempt
    click.secho(f"\n== Attempt {number}: {one_line(attempt.replica) or 'no replica'}", bold=True)
    click.echo(printable(shown.reason))
    for change in shown.changes:
        click.echo(f"changed {one_line(change, 400)}")
    _show_messages([one._replace(heading=f"added: {one.heading}") for one in shown.added])
    _show_messages([one._replace(heading=f"{attempt.answered_by} wrote: {one.heading}") for one in shown.answer])
    if attempt.error:
        click.secho(printable(f"It failed with {attempt.error}: {attempt.message}".removesuffix(": ")), fg="red")
    elif attempt.defect:
        click.secho(printable(f"It was rejected, because {attempt.defect}."), fg="yellow")
    if everything:
        sent = attempt.sent and shortened_json(attempt.sent)
        _show_sections({"Request as sent": sent, "Raw answer": attempt.raw and _raw_text(attempt.raw)})


def _show_sections(sections: Object) -> None:
    for title, text in sections.items():
        if text:
            click.secho(f"\n{title}", bold=True)
            click.echo(text)


def _show_turn(record: Record) -> None:
    history, new = shown_request(record)
    if history:
        click.echo(f"\n({len(history)} earlier messages; --all shows everything)")
    _show_messages([*new, *shown_answer(record)])


def _show_messages(messages: list[ShownMessage]) -> None:
    for message in messages:
        place = "" if message.number is None else f"[{message.number}] "
        click.secho(f"\n{place}{one_line(message.heading)}{' (error)' if message.failed else ''}", bold=True)
        if message.thought:
            click.secho(printable(message.thought), dim=True)
        for part in message.parts:
            text = part.get("text") or part.get("call") or part.get("caption") or shortened_json(part.get("other", ""))
            click.echo(printable(text))


def _raw_text(raw: Raw) -> str:
    lines = [f"HTTP {raw.status} {one_line(raw.content_type)}"]
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    for at, piece in zip(raw.times, raw.pieces, strict=False):
        text = printable(decoder.decode(piece)).replace("\n", "\\n")
        lines.append(f"{at:>7} ms  {text}")
    return "\n".join(lines if raw.complete else [*lines, "(the answer was not read to its end)"])


def table(rows: list[Object]) -> str:
    """Numbers are aligned to the right."""
    lines = [[name.replace("_", " ").upper() for name in rows[0]]]
    lines += [
        [f"{one:,}" if type(one) is int else one_line(one, 60) or "(none)" for one in row.values()] for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.rjust if type(one) is int else str.ljust for one in rows[0].values()]
    columns = list(zip(aligners, widths, strict=True))
    return "\n".join(
        "  ".join(align(cell, width) for cell, (align, width) in zip(line, columns, strict=True)) for line in lines
    )
