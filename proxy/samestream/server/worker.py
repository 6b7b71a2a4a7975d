"""One of several processes that serve the same port."""

import asyncio
import contextlib
import json
import os
import signal
from typing import NamedTuple, Self

import aiohttp

from samestream.config.load import Setup

LOOPBACK = "127.0.0.1"
VARIABLE = "_SAMESTREAM_WORKER"
_PATIENCE = {"/readyz": 0.8, "/metrics": 3}  # seconds; a probe usually waits for one


class Worker(NamedTuple):
    number: int
    ports: list[int]  # on loopback, where each worker answers the others
    own_listener: int  # this and the others are inherited descriptors
    listener: int
    admin_listener: int | None
    lifeline: int  # it closes when the parent dies

    @classmethod
    def of_this_process(cls) -> Self | None:
        return cls(**json.loads(given)) if (given := os.environ.pop(VARIABLE, "")) else None

    def to_variable(self) -> str:
        return json.dumps(self._asdict())

    def with_own_share(self, setup: Setup) -> Setup:
        """The limits that protect the machine are for all workers together."""
        limits = setup.config.limits
        names = ("memory", "bodies_in_flight", "requests_in_flight")
        shares = {name: max(whole // len(self.ports), 1) for name in names if (whole := getattr(limits, name))}
        return setup._replace(config=setup.config.model_copy(update={"limits": limits.model_copy(update=shares)}))

    def end_with_parent(self) -> None:
        loop = asyncio.get_running_loop()

        def orphaned() -> None:
            loop.remove_reader(self.lifeline)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(self.lifeline, orphaned)

    async def ask_all(self, target: str) -> dict[int, tuple[int, bytes]]:
        """The status and the body from each worker, without any that is just starting again."""
        patience = _PATIENCE.get(target.partition("?")[0])
        answers = await asyncio.gather(*(ask(port, target, patience) for port in self.ports))
        return {number: answer for number, answer in enumerate(answers) if answer}


async def ask(port: int, target: str, patience: float | None) -> tuple[int, bytes] | None:
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
        async with aiohttp.request(
            "GET", f"http://{LOOPBACK}:{port}{target}", timeout=aiohttp.ClientTimeout(patience)
        ) as response:
            return response.status, await response.read()
    return None
