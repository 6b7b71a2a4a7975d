"""Sends each workload through each proxy in turn, because only figures from alternating rounds can be compared."""

import asyncio
import contextlib
import resource
import statistics
import time
from collections.abc import Callable, Mapping

from bench import traffic
from bench.proxies import Command, Started, started
from bench.traffic import Workload

COLUMNS = ("CPU µs", "a second", "first ms", "later ms", "later p99", "later max", "MB", "failed")


def _milliseconds(seconds: list[float], share: float) -> float:
    return sorted(seconds)[int(share * (len(seconds) - 1))] * 1000 if seconds else float("nan")


async def _round(workload: Workload, proxy: Started) -> list[float]:
    template = workload.template()
    template_beside = workload.beside.template() if workload.beside else b""
    before = proxy.cpu_seconds()
    began = time.monotonic()
    loads = [asyncio.create_task(traffic.run(workload, proxy.port, template=template))]
    if workload.beside:
        await asyncio.sleep(0.5)
        loads.append(asyncio.create_task(traffic.run(workload.beside, proxy.port, template=template_beside)))
    most = 0.0
    while (await asyncio.wait(loads, timeout=0.25))[1]:
        most = max(most, proxy.megabytes())
    seconds = time.monotonic() - began
    await asyncio.sleep(0.5)  # work that is put off counts too
    seen = loads[0].result()
    units = workload.clients * workload.requests * max(workload.tokens, 1)
    return [
        (proxy.cpu_seconds() - before) / units * 1e6,
        units / seconds,
        _milliseconds(seen.first_tokens, 0.5),
        *(_milliseconds(seen.later_tokens, share) for share in (0.5, 0.99, 1)),
        max(most, proxy.megabytes()),
        sum(load.result().failed for load in loads),
    ]


async def measure(
    commands: Mapping[str, Command],
    workloads: Mapping[str, Workload],
    rounds: int,
    takes_part: Callable[[str, str], bool] = lambda proxy, workload: True,
) -> dict[str, dict[str, float]]:
    """Prints every figure, and returns the CPU by workload and proxy."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = await asyncio.get_running_loop().create_server(traffic.Backend, "127.0.0.1", 0, backlog=8192)
    upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    cpu: dict[str, dict[str, float]] = {}
    async with contextlib.AsyncExitStack() as stack:
        proxies = {name: await stack.enter_async_context(started(one, upstream)) for name, one in commands.items()}
        for name, proxy in proxies.items():
            print(f"{name}: first answer after {proxy.ready_after:.2f} s, idle at {proxy.megabytes():.0f} MB")
            await traffic.run(Workload(8, 10, tokens=10, gap=0.001), proxy.port)
            await traffic.run(Workload(8, 10), proxy.port)
        for label, workload in workloads.items():
            results: dict[str, list[list[float]]] = {name: [] for name in proxies if takes_part(name, label)}
            for name in list(results) * rounds:
                results[name].append(await _round(workload, proxies[name]))
            print(f"\n{label:20}" + "".join(f"{column:>11}" for column in COLUMNS))
            for name, rows in results.items():
                *figures, failed = zip(*rows, strict=True)
                medians = [statistics.median(figure) for figure in figures]
                print(f"{name:20}" + "".join(f"{value:11.2f}" for value in medians) + f"{sum(failed):11}", flush=True)
                cpu.setdefault(label, {})[name] = medians[0]
    return cpu
