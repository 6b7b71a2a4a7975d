"""Measures samestream beside other proxies, in alternating rounds. It needs Linux.

python -m bench.compare [--proxy NAME]... [--workload NAME]... [--chart FILE]
"""

from dataclasses import replace
from pathlib import Path

import click
import uvloop

from bench.chart import cpu_chart
from bench.proxies import COMMANDS
from bench.rounds import measure
from bench.traffic import Workload

_STREAM = Workload(100, 1, tokens=200, gap=0.02, ramp=0.5)
WORKLOADS = {
    "stream": _STREAM,
    "reasoning": replace(_STREAM, channel="reasoning"),
    "arguments": replace(_STREAM, channel="arguments"),
    "responses": replace(_STREAM, route="responses"),
    "messages": replace(_STREAM, route="messages"),
    "batch": replace(_STREAM, clients=256, lockstep=True),
    "single": Workload(1, 40, tokens=10, gap=0.005),
    "unary": Workload(16, 100),
    "history": Workload(8, 25, messages=41, size=200_000),
    "tool_loop": Workload(8, 25, messages=121, size=200_000, calls=True),
    "pictures": Workload(10, 1, tokens=250, gap=0.02, ramp=0.02, beside=Workload(1, 5, picture=20_000_000)),
    "crowd": Workload(5000, 1, tokens=20, gap=1, ramp=5),
}
# LiteLLM would take many minutes over the first two. The third needs a backend that answers in Responses.
_NOT_FOR_LITELLM = ("batch", "crowd", "responses")


def _takes_part(proxy: str, workload: str) -> bool:
    return proxy != "LiteLLM" or workload not in _NOT_FOR_LITELLM


@click.command(help=__doc__)
@click.option("--proxy", "names", type=click.Choice(list(COMMANDS)), multiple=True, default=list(COMMANDS))
@click.option("--workload", "workloads", type=click.Choice(list(WORKLOADS)), multiple=True, default=list(WORKLOADS))
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draw the CPU figures, as SVG.")
def main(names: tuple[str, ...], workloads: tuple[str, ...], rounds: int, chart: Path | None) -> None:
    commands = {name: COMMANDS[name] for name in names}
    cpu = uvloop.run(measure(commands, {name: WORKLOADS[name] for name in workloads}, rounds, _takes_part))
    if chart:
        chart.write_text(cpu_chart(cpu), encoding="utf-8")


if __name__ == "__main__":
    main()
