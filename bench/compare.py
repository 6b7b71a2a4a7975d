"""Measures samestream beside other proxies, in alternating rounds. It needs Linux.

python -m bench.compare [--proxy NAME]... [--workload NAME]... [--chart FILE]
"""

import asyncio
import contextlib
import resource
import statistics
from dataclasses import replace
from pathlib import Path

import click
import uvloop

from bench import traffic
from bench.chart import cpu_chart
from bench.proxies import COMMANDS, Started, started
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
    "pictures": Workload(10, 1, tokens=250, gap=0.02, ramp=0.02),
    "crowd": Workload(5000, 1, tokens=20, gap=1, ramp=5),
}
# LiteLLM would take many minutes over the first two. The third needs a backend that answers in Responses.
_NOT_FOR_LITELLM = ("batch", "crowd", "responses")
PICTURES = Workload(1, 5, picture=20_000_000)  # sent while the streams of `pictures` run
COLUMNS = ("CPU µs", "first ms", "later ms", "later p99", "later max", "MB", "failed")


def _milliseconds(seconds: list[float], share: float) -> float:
    return sorted(seconds)[int(share * (len(seconds) - 1))] * 1000 if seconds else float("nan")


async def _round(name: str, proxy: Started) -> list[float]:
    workload, before, most = WORKLOADS[name], proxy.cpu_seconds(), 0.0
    template = PICTURES.template() if name == "pictures" else b""
    loads = [asyncio.create_task(traffic.run(workload, proxy.port))]
    if template:
        await asyncio.sleep(0.5)
        loads.append(asyncio.create_task(traffic.run(PICTURES, proxy.port, template=template)))
    while (await asyncio.wait(loads, timeout=0.25))[1]:
        most = max(most, proxy.megabytes())
    await asyncio.sleep(0.5)  # work that is put off counts too
    seen, units = loads[0].result(), workload.clients * workload.requests * max(workload.tokens, 1)
    return [
        (proxy.cpu_seconds() - before) / units * 1e6,
        _milliseconds(seen.first_tokens, 0.5),
        *(_milliseconds(seen.later_tokens, share) for share in (0.5, 0.99, 1)),
        max(most, proxy.megabytes()),
        sum(load.result().failed for load in loads),
    ]


async def _measure(names: list[str], workloads: list[str], rounds: int) -> dict[str, dict[str, float]]:
    """Prints every figure, and returns the CPU by workload and proxy."""
    server = await asyncio.get_running_loop().create_server(traffic.Backend, "127.0.0.1", 0, backlog=8192)
    upstream, cpu = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", {}
    async with contextlib.AsyncExitStack() as stack:
        proxies = {name: await stack.enter_async_context(started(name, upstream)) for name in names}
        for name, proxy in proxies.items():
            print(f"{name}: first answer after {proxy.ready_after:.2f} s, idle at {proxy.megabytes():.0f} MB")
            await traffic.run(replace(WORKLOADS["single"], clients=8, requests=10, gap=0.001), proxy.port)
            await traffic.run(Workload(8, 10), proxy.port)
        for workload in workloads:
            taking_part = [name for name in names if name != "LiteLLM" or workload not in _NOT_FOR_LITELLM]
            results: dict[str, list[list[float]]] = {name: [] for name in taking_part}
            for name in taking_part * rounds:
                results[name].append(await _round(workload, proxies[name]))
            print(f"\n{workload:12}" + "".join(f"{column:>11}" for column in COLUMNS))
            for name, rows in results.items():
                *figures, failed = zip(*rows, strict=True)
                medians = [statistics.median(figure) for figure in figures]
                print(f"{name:12}" + "".join(f"{value:11.2f}" for value in medians) + f"{sum(failed):11}", flush=True)
                cpu.setdefault(workload, {})[name] = medians[0]
    return cpu


@click.command(help=__doc__)
@click.option("--proxy", "names", type=click.Choice(list(COMMANDS)), multiple=True, default=list(COMMANDS))
@click.option("--workload", "workloads", type=click.Choice(list(WORKLOADS)), multiple=True, default=list(WORKLOADS))
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draw the CPU figures, as SVG.")
def main(names: tuple[str, ...], workloads: tuple[str, ...], rounds: int, chart: Path | None) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    cpu = uvloop.run(_measure(list(names), list(workloads), rounds))
    if chart:
        chart.write_text(cpu_chart(cpu), encoding="utf-8")


if __name__ == "__main__":
    main()
