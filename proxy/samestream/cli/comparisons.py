"""Comparisons as a terminal shows them."""

from collections.abc import Iterable

import click

from samestream.core.text import one_line
from samestream.diff.comparison import Comparison, changed_best, verdict_counts

_AROUND = 60  # characters on either side of where answers part


def _verdict(comparison: Comparison) -> str:
    colour = "green" if comparison.agrees else "red" if comparison.verdict == "error" else "yellow"
    return click.style(comparison.verdict, fg=colour, bold=True)


def _excerpts(comparison: Comparison, indent: str) -> Iterable[str]:
    at = comparison.difference.position
    sides = zip("AB", comparison.difference.texts, (comparison.difference.a, comparison.difference.b), strict=True)
    for name, text, said in sides if at is not None else ():
        text = text or said.content or said.written_calls or said.reasoning  # it may have answered in another way
        split = at or 0
        before = ("…" if split > _AROUND else "") + one_line(text[max(0, split - _AROUND) : split])
        yield f"{indent}{name}  {click.style(before, dim=True)}┃{one_line(text[split:], _AROUND)}"


def show_comparison(comparison: Comparison) -> None:
    for name, record in (("A", comparison.a), ("B", comparison.b)):
        click.echo(f"{name}  {record.id}  {one_line(f'{record.model} on {record.backend} ({record.dialect})')}")
    click.secho("\nRequests" + ("" if comparison.findings else ": the same"), bold=True)
    for finding in comparison.findings:
        click.echo(f"  {one_line(finding.where)}\n    A  {finding.a}\n    B  {finding.b}")
    difference = comparison.difference
    place = "" if difference.position is None else f" at character {difference.position} of the {difference.part_name}"
    place += f" of choice {difference.choice}" if difference.choice else ""
    click.echo(f"\n{click.style('Answers:', bold=True)} {_verdict(comparison)}{place}")
    for line in _excerpts(comparison, "  "):
        click.echo(line)
    if not comparison.agrees or comparison.verdict == "logprobs":
        click.echo(f"\n{click.style('Likely cause:', bold=True)} {comparison.explanation}")


def show_differing(comparisons: list[Comparison], most: int | None = None) -> None:
    differing = [one for one in comparisons if not one.agrees]
    for one in differing[:most]:
        click.echo(f"{_verdict(one)}  {one.a.id[:12]} {one.b.id[:12]}  {one_line(one.a.preview, 60)}")
        click.echo("\n".join([*_excerpts(one, "    "), f"    {one.explanation}\n"]))
    if most and len(differing) > most:
        click.echo(f"… and {len(differing) - most} more; --json and --html have them all.\n")


def show_changed_questions(comparisons: list[Comparison], most: int | None = None) -> None:
    if changed := changed_best(comparisons):
        click.secho(f"Questions whose best option changed: {len(changed)}", bold=True)
        for one in changed[:most]:
            click.echo(f"  {one_line(one.question[-100:])}\n    A  {one_line(one.a)}\n    B  {one_line(one.b)}")
        click.echo()


def counts_line(comparisons: list[Comparison]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in verdict_counts(comparisons).items())
