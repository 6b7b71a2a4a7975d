"""Measures the CPU time of each command, on a small and a large input. It needs Linux.

python -m bench.commands [--python PYTHON]
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import click
import uvloop

from bench import proxies, traffic
from bench.traffic import Workload

SIZES = (20, 1000)  # exchanges
CHAT = Workload(10, 1, tokens=200, gap=0.001)  # each token is a read of its own
COMMANDS = (
    "--help",
    "serve --help",
    "log list --journal {journal}",
    "log list --text absent --journal {journal}",
    "log sessions --journal {journal}",
    "log usage --journal {journal}",
    "log export --journal {journal}",
    "log export --format chat --journal {journal}",
    "log import {export} --journal {folder}/imported.db",
    "replay --renormalize --journal {journal}",
    "replay --upstream {upstream} --concurrency 8 --threshold 0 --journal {journal}",
    "batch {prompts} --output {folder}/answers.jsonl --model m --upstream {upstream} --journal {folder}/batch.db",
    "run one --upstream {upstream} --journal {folder}/batch.db -- true",
    "log delete --all --yes --journal {journal}",
)


def _cpu_seconds(python: str, command: str, output: Path) -> float | None:
    """None if the command failed, as a new one does in an earlier release."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    with output.open("wb") as file:
        done = subprocess.run([python, "-m", "samestream", *command.split()], stdout=file, stderr=subprocess.DEVNULL)
    return None if done.returncode else spent() - before


async def _measure(python: str, count: int, upstream: str) -> list[float | None]:
    def command_for(upstream: str, port: int, folder: Path) -> list:
        return proxies.samestream(upstream, port, folder, python)

    async with proxies.started(command_for, upstream) as proxy:
        for _ in range(count // CHAT.clients):
            await traffic.run(CHAT, proxy.port)
        folder = proxy.folder
        files = {"journal": folder / "journal.db", "export": folder / "export.jsonl", "prompts": folder / "in.jsonl"}
        prompts = ({"messages": [{"role": "user", "content": f"Number {at}."}]} for at in range(count))
        files["prompts"].write_text("\n".join(map(json.dumps, prompts)))
        figures = []
        for command in COMMANDS:
            output = files["export"] if command.startswith("log export --journal") else folder / "output"
            filled = command.format(folder=folder, upstream=upstream, **files)
            figures.append(await asyncio.to_thread(_cpu_seconds, python, filled, output))
        return figures


async def _main(python: str) -> None:
    server = await asyncio.get_running_loop().create_server(traffic.Backend, "127.0.0.1", 0)
    upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    small, large = [await _measure(python, count, upstream) for count in SIZES]
    print(f"{'':48}{f'{SIZES[0]}, in s':>12}{f'{SIZES[1]}, in s':>12}{'each, in ms':>12}")
    for command, few, many in zip(COMMANDS, small, large, strict=True):
        name = command.partition(" --journal")[0].partition(" --output")[0][:47]
        if few is None or many is None:
            print(f"{name:48}{'failed':>12}")
        else:
            print(f"{name:48}{few:12.2f}{many:12.2f}{(many - few) * 1000 / (SIZES[1] - SIZES[0]):12.2f}")


@click.command(help=__doc__)
@click.option("--python", default=sys.executable, help="Measure the samestream that this interpreter has.")
def main(python: str) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    uvloop.run(_main(python))


if __name__ == "__main__":
    main()
