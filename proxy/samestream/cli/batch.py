import contextlib
import functools
import sys
import zlib
from pathlib import Path

import click
import uvloop

from samestream.cli.backend_options import checked_label, default_model
from samestream.cli.output import OUTPUT_FILE, progress
from samestream.cli.running import with_run_options
from samestream.config.load import Setup
from samestream.core import jsonio
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object
from samestream.exchange.gateway import Gateway
from samestream.exchange.peers import in_step
from samestream.tools.batch import check_file, lines_in, result_of
from samestream.tools.sending import BackendGone, send_all, until_interrupted

_RESUMES = "The same command sends only what is missing."


@click.command("batch")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--output", type=OUTPUT_FILE, required=True, help="Where to write a result for each line, in their order."
)
@click.option("--label", help="The run's label.  [default: made from the file's path]")
@click.option(
    "--model", metavar="NAME", help="The model for lines that name none.  [default: the first that is listed]"
)
@click.option(
    "--concurrency", type=click.IntRange(1), default=8, show_default=True, help="How many requests to send at a time."
)
@with_run_options
def command(
    file: Path, output: Path, label: str | None, model: str | None, concurrency: int, setup: Setup, same_model: bool
) -> None:
    """FILE has OpenAI's Batch lines, JSON Lines with `messages` or `prompt`, or one prompt on each line.

    Running the same command again sends only what is missing or has failed. The exit status is 1 if a line failed.
    """
    if not file.is_file() or (output.exists() and (output.samefile(file) or not output.is_file())):
        raise UsageError("FILE and --output must be two regular files, because they are read twice and replaced")
    label = checked_label(label or f"batch-{file.stem[:100]}-{zlib.crc32(bytes(file.resolve())):08x}")
    total, is_unnamed = check_file(file)
    partial = output.with_name(f"{output.name}.partial")
    failed = 0

    async def answer_all(gateway: Gateway) -> None:
        named = model or (await default_model(next(iter(gateway.backends.values()))) if is_unnamed else "")
        with partial.open("wb") as written, progress("Answered", total) as advance:

            def take(result: Object) -> None:
                nonlocal failed
                failed += bool(result["error"])
                written.write(jsonio.dumps(result) + b"\n")
                advance()

            lines = (line for _, line in lines_in(file))
            await send_all(lines, functools.partial(result_of, gateway, model=named), take, concurrency)

    async def run() -> bool:
        gateway = Gateway(setup)
        gateway.logs_exchanges = False
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(gateway.close)
            counted = await gateway.resume([label], checks_backend=not same_model)
            await stack.enter_async_context(in_step(lambda: gateway))
            gateway.start_backends()
            stack.callback(lambda: click.echo(f"The run {label}: {counted.summary()}", err=True))
            return await until_interrupted(answer_all(gateway))

    try:
        if uvloop.run(run()):
            click.echo(f"Interrupted. {_RESUMES}", err=True)
            sys.exit(1)
    except BackendGone as error:
        raise UsageError(f"{error}. {_RESUMES}") from None
    partial.replace(output)
    if failed:
        click.echo(f"{failed:,} of {total:,} lines failed; their `error` in {output} says why.", err=True)
    sys.exit(1 if failed else 0)
