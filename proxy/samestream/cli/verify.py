import itertools
import sys
import textwrap
from pathlib import Path
from typing import Any

import click
import uvloop

from samestream.cli.backend_options import api_key_option, dialect_option, prompts_option
from samestream.cli.journal_options import Journal, as_json, with_journal, with_selection
from samestream.cli.output import OUTPUT_FILE, print_json, progress
from samestream.console.pages import render_verification
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object, dumps
from samestream.core.text import one_line
from samestream.diff.comparison import comparable
from samestream.journal.selection import Selection
from samestream.stream.rerun import ruled_body
from samestream.verify.baseline import Measurement, read_baseline, write_baseline
from samestream.verify.deployment import backend_at
from samestream.verify.layers import Layer, Verification, compare_deployments
from samestream.verify.measuring import measure_candidate, measure_reference, steps
from samestream.verify.prompt_file import read_prompts
from samestream.verify.prompts import PROMPTS
from samestream.verify.weights import FEWEST_PROMPTS, is_usable

_FEWEST = 12
_FROM_JOURNAL = 32
_MAKES_THE_PROMPT = ("messages", "prompt", "tools", "chat_template_kwargs", "reasoning_effort")
_MARKS = {"same": ("✓", "green"), "different": ("✗", "red"), "inconclusive": ("?", "yellow")}


@click.command("verify")
@click.option("--upstream", metavar="URL", required=True, help="The deployment to measure.")
@click.option("--save", type=OUTPUT_FILE, help="Save the measurement to this baseline file.")
@click.option(
    "--baseline",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Compare the deployment with this baseline file.",
)
@click.option("--reference", metavar="URL", help="Compare the deployment with the running deployment at this URL.")
@click.option(
    "--model",
    "asked_model",
    metavar="NAME",
    help="The model to measure.  [default: the reference's model, or the first listed model]",
)
@dialect_option
@api_key_option
@click.option(
    "--reference-model", metavar="NAME", help="The model to measure at --reference.  [default: the value of --model]"
)
@click.option(
    "--reference-dialect",
    default="auto",
    show_default=True,
    metavar="NAME",
    help="The kind of server at --reference, such as vllm.",
)
@click.option(
    "--reference-api-key",
    envvar="SAMESTREAM_REFERENCE_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="The API key for --reference, if that server needs a key.",
)
@prompts_option
@click.option("--html", type=OUTPUT_FILE, help="Write an HTML report to this file.")
@with_journal
@with_selection(model_flag="--recorded-model")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1),
    help=f"Use this many of the journal's latest prompts.  [default: {_FROM_JOURNAL}]",
)
@as_json
def command(
    journal: Journal,
    selection: Selection,
    save: Path | None,
    baseline: Path | None,
    reference: str | None,
    html: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """The result names the layer that differs.

    The prompts are built in, unless you give --prompts, --journal or a filter. The exit status is 0 only for the
    verdict `same` and for a saved baseline.
    """
    if sum(map(bool, (save, baseline, reference))) != 1:
        raise UsageError("give one of --save FILE, --baseline FILE and --reference URL")
    if save and html:
        raise UsageError("--html needs something to compare with: --baseline FILE or --reference URL")
    setup = journal.setup
    model = options["asked_model"]
    own = backend_at(options["upstream"], options["dialect"], options["api_key"], setup)
    prompts = _own_prompts(journal, selection, options["prompts"], options["limit"])
    if baseline and prompts:
        raise UsageError("a baseline holds its own prompts; choose the prompts when you run --save")
    # A statistical test needs enough prompts.
    prompts = prompts | dict(itertools.islice(PROMPTS.items(), max(_FEWEST - len(prompts), 0))) if prompts else PROMPTS
    if baseline:
        known = read_baseline(baseline)
    else:
        first = own
        named = options["reference_model"] or model
        if reference:
            first = backend_at(reference, options["reference_dialect"], options["reference_api_key"], setup)
        with progress("Reference", steps(len(prompts), True)) as advance:
            known = uvloop.run(measure_reference(setup, first, named, prompts, advance))
    if not save:
        with progress("Candidate", steps(len(known.samples), False)) as advance:
            measured = uvloop.run(measure_candidate(setup, own, model, known, bool(baseline), advance))
    if save:
        if (usable := sum(map(is_usable, known.samples))) < FEWEST_PROMPTS:
            thin = f"only {usable} of {len(known.samples)} prompts got an answer, and {FEWEST_PROMPTS} are needed"
            click.echo(
                f"warning: this baseline cannot tell weights apart: {thin}. Try others with --prompts.", err=True
            )
        return _save(save, known, as_json)
    verification = compare_deployments(known, measured)
    if as_json:
        print_json(verification.to_json())
    else:
        _show(verification)
    if html:
        html.write_text(render_verification(verification), encoding="utf-8")
    sys.exit(0 if verification.verdict == "same" else 1)


def _own_prompts(journal: Journal, selection: Selection, file: Path | None, limit: int | None) -> dict[str, Object]:
    """Empty if the user chose none."""
    from_journal = journal.flags["journal"] or selection != Selection() or limit
    if file and from_journal:
        raise UsageError("take the prompts either from --prompts or from the journal")
    if not from_journal:
        return {name: _prompt_of(body) for name, body in read_prompts(file).items()} if file else {}
    found: dict[bytes, tuple[str, Object]] = {}
    with journal.opened() as store:
        for _, record in store.numbered(selection._replace(outcome=selection.outcome or "ok"), True, newest_first=True):
            if comparable(record):
                found.setdefault(dumps(prompt := _prompt_of(ruled_body(record))), (record.id[:12], prompt))
            if len(found) == (limit or _FROM_JOURNAL):
                break
        if not found:
            raise UsageError(f"no chat or completion in {store.database.where} matches")
    return dict(found.values())


def _prompt_of(body: Object) -> Object:
    prompt = {name: body[name] for name in _MAKES_THE_PROMPT if body.get(name) is not None}
    if isinstance(several := prompt.get("prompt"), list) and not isinstance(several[0], int):
        prompt["prompt"] = several[0]
    return prompt


def _save(path: Path, reference: Measurement, as_json: bool) -> None:
    write_baseline(path, reference)
    repeats = [sample.model_copy(update={"answer": sample.again}) for sample in reference.samples]
    weights = compare_deployments(reference, reference.model_copy(update={"samples": repeats, "reserve": []})).evidence[
        "weights"
    ]
    if as_json:
        named = reference.model_dump(include={"url", "dialect", "model"})
        return print_json({"saved": str(path), "prompts": len(repeats), "against_itself": weights.summary} | named)
    click.secho(one_line(f"Saved {reference.model} at {reference.url} as the baseline {path}.", 1000), bold=True)
    click.echo(f"Against itself: {weights.summary}")
    for sample in reference.samples:
        if sample.refusal:
            click.echo(f"The deployment refused `{one_line(sample.name)}`: {one_line(sample.refusal)}")
    return None


def _show(verification: Verification) -> None:
    click.secho(one_line(verification.sentence, 1000) + "\n", bold=True)
    for name, layer in verification.evidence.items():
        mark, colour = _MARKS.get(layer.status, ("-", None))
        summary = textwrap.fill(one_line(layer.summary, 1000), 116, initial_indent=" " * 28, subsequent_indent=" " * 28)
        click.echo(f"  {name:10}{click.style(f'{mark} {layer.status:14}', fg=colour)}{summary.lstrip()}")
        for line in layer.diff[:20] if isinstance(layer, Layer) else ():
            click.secho(" " * 28 + one_line(line), fg={"-": "red", "+": "green"}.get(line[0]))
