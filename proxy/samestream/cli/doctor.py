import sys

import click
import uvloop

from samestream.cli.backend_options import api_key_option, dialect_option
from samestream.cli.journal_options import as_json
from samestream.cli.output import print_json
from samestream.config.load import load_setup
from samestream.core.text import one_line
from samestream.tools.doctor import LEVELS, Diagnosis, examine
from samestream.verify.deployment import backend_at


@click.command("doctor")
@click.argument("url")
@click.option("--model", metavar="NAME", help="The model to examine.  [default: the first listed model]")
@dialect_option
@api_key_option
@click.option("--config", metavar="FILE", help="A configuration file that adds your own packs.")
@as_json
def command(url: str, model: str | None, dialect: str, api_key: str | None, config: str | None, as_json: bool) -> None:
    """The checks generate about 500 tokens.

    The exit status is 1 only if a check finds something that you have to act on.
    """
    setup = load_setup({"config": config})
    own = backend_at(url, dialect, api_key, setup)
    diagnosis = uvloop.run(examine(setup, own, model, (lambda *_: None) if as_json else _show_check))
    actions = [check.action for check in diagnosis.checks.values() if check.action]
    if as_json:
        print_json(diagnosis.to_json())
    else:
        click.echo(f"\n{click.style(f'Level {diagnosis.level}', bold=True)}, {LEVELS[diagnosis.level]}.")
        for action in actions:
            click.echo(f"{click.style('To do:', bold=True)} {action}")
        if not actions:
            click.echo("Nothing needs your attention. To compare it with another server, run `samestream verify`.")
        click.echo(f"\nA configuration to paste:\n\n{diagnosis.configuration}", nl=False)
    sys.exit(1 if actions else 0)


def _show_check(diagnosis: Diagnosis, name: str) -> None:
    if len(diagnosis.checks) == 1:
        click.secho(f"{diagnosis.url}: dialect {diagnosis.dialect}, model {one_line(diagnosis.model)}\n", bold=True)
    check = diagnosis.checks[name]
    mark, colour = ("✗", "red") if check.action else ("!", "yellow") if check.fault else ("✓", "green")
    result = click.style(f"{mark} {check.result}", fg=colour)
    click.echo(f"  {name.replace('_', ' '):17}{result}{f' ({check.detail})' * bool(check.detail)}")
