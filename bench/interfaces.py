"""Measures each feature through each client protocol, on small and large inputs. It needs Linux.

python -m bench.interfaces [--workload NAME]... [--beside PYTHON] [--workers N]
"""

import functools
from dataclasses import replace

import click
import uvloop

from bench.proxies import samestream
from bench.rounds import measure
from bench.traffic import Workload

_STREAM = Workload(50, 1, tokens=100, gap=0.02, ramp=0.2)
_LOOP = Workload(8, 20, messages=121, size=200_000, calls=True)
WORKLOADS = {
    "token": _STREAM,
    "token_schema": replace(_STREAM, schema=True),
    "token_logprobs": replace(_STREAM, logprobs=0),
    "token_top_20": replace(_STREAM, logprobs=20),
    "plain": Workload(16, 100),
    "plain_responses": Workload(16, 100, route="responses"),
    "plain_messages": Workload(16, 100, route="messages"),
    "plain_alone": Workload(1, 500),
    "loop": _LOOP,
    "loop_responses": replace(_LOOP, route="responses"),
    "loop_messages": replace(_LOOP, route="messages"),
    **{
        f"turn_{turn}": Workload(2, 15, messages=2 * turn + 1, size=3000 * turn, calls=True, tools=200)
        for turn in (40, 200, 400)
    },
    "picture": Workload(2, 15, picture=2_000_000),
    "embedding": Workload(8, 50, route="embeddings", vectors=1),
    "embeddings": Workload(2, 20, route="embeddings", vectors=64),
    "embeddings_base64": Workload(2, 20, route="embeddings", vectors=64, packed=True),
}


@click.command(help=__doc__)
@click.option("--workload", "workloads", type=click.Choice(list(WORKLOADS)), multiple=True, default=list(WORKLOADS))
@click.option("--beside", metavar="PYTHON", help="Also measure the samestream that this interpreter has.")
@click.option("--workers", type=click.IntRange(2), help="Also measure this many workers.")
@click.option("--rounds", type=click.IntRange(1), default=3)
def main(workloads: tuple[str, ...], beside: str | None, workers: int | None, rounds: int) -> None:
    commands = {"samestream": samestream}
    if beside:
        commands["beside"] = functools.partial(samestream, python=beside)
    if workers:
        commands[f"{workers} workers"] = functools.partial(samestream, workers=workers)
    uvloop.run(measure(commands, {name: WORKLOADS[name] for name in workloads}, rounds))


if __name__ == "__main__":
    main()
