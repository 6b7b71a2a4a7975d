import sys

import click

from samestream.cli.backend_options import tolerance_option
from samestream.cli.comparisons import counts_line, show_changed_questions, show_comparison, show_differing
from samestream.cli.journal_options import Journal, as_json, with_journal
from samestream.cli.output import print_json
from samestream.core.text import one_line
from samestream.diff.comparison import compare, compare_runs
from samestream.journal.reading.lookup import exchanges_to_compare, runs_to_compare


@click.command("diff")
@click.argument("a")
@click.argument("b", required=False)
@click.option("--runs", is_flag=True, help="A and B are x-samestream-run labels, paired prompt by prompt.")
@tolerance_option
@with_journal
@as_json
def command(journal: Journal, a: str, b: str | None, runs: bool, tolerance: float, as_json: bool) -> None:
    """A and B are x-samestream-id values, or their first characters.

    Without B, a shadow copy or a replay is compared with its original. The exit status is 1 if the answers differ.
    """
    packs = journal.setup.packs
    named = [a, b] if b else [a]
    with journal.opened() as store:
        if not runs:
            first, second = exchanges_to_compare(store, named)
            comparison = compare(first, second, packs, tolerance)
            if as_json:
                print_json(comparison.to_json())
            else:
                show_comparison(comparison)
            sys.exit(0 if comparison.agrees else 1)
        earlier, later = runs_to_compare(store, named)
    paired = compare_runs(earlier, later, packs, tolerance)
    if as_json:
        print_json(paired.to_json())
    else:
        show_differing(paired.pairs)
        show_changed_questions(paired.pairs)
        for name, alone in (("A", paired.only_a), ("B", paired.only_b)):
            for record in alone:
                click.echo(f"only in {name}  {record.id[:12]}  {one_line(record.preview, 60)}")
        click.echo(f"{len(paired.pairs)} pairs: {counts_line(paired.pairs) or 'the runs share no prompt'}")
    sys.exit(1 if paired.only_a or paired.only_b or not all(pair.agrees for pair in paired.pairs) else 0)
