"""One of several processes that serve the same port."""

import asyncio
import contextlib
import json
import os
import signal
from dataclasses import asdict, dataclass, replace
from typing import Self

import aiohttp

from samestream.config.load import Setup

VARIABLE = "_SAMESTREAM_WORKER"
_SCRAPE_SECONDS = 3


@dataclass(frozen=True)
class Worker:
    number: int
    count: int
    folder: str  # has each worker's own socket
    listener: int  # this and the others are inherited descriptors
    admin_listener: int | None
    lifeline: int  # it closes when the parent dies

    @classmethod
    def of_this_process(cls) -> Self | None:
        return cls(**json.loads(given)) if (given := os.environ.pop(VARIABLE, "")) else None

    def to_variable(self) -> str:
        return json.dumps(asdict(self))

    def socket_of(self, number: int) -> str:
        return f"{self.folder}/{number}"

    def with_own_share(self, setup: Setup) -> Setup:
        """The limits that protect the machine are for all workers together."""
        limits = setup.config.limits
        names = ("memory", "bodies_in_flight", "requests_in_flight")
        shares = {name: max(whole // self.count, 1) for name in names if (whole := getattr(limits, name))}
        return replace(setup, config=setup.config.model_copy(update={"limits": limits.model_copy(update=shares)}))

    def end_with_parent(self) -> None:
        loop = asyncio.get_running_loop()

        def orphaned() -> None:
            loop.remove_reader(self.lifeline)
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(self.lifeline, orphaned)

    async def ask_all(self, target: str) -> dict[int, tuple[int, bytes]]:
        """The status and the body from each worker, without any that is just starting again."""
        answers = {}
        timeout = aiohttp.ClientTimeout(None if target.startswith("/idle") else _SCRAPE_SECONDS)

        async def ask(number: int) -> None:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                connector = aiohttp.UnixConnector(self.socket_of(number))
                async with (
                    aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                    session.get(f"http://localhost{target}") as response,
                ):
                    answers[number] = (response.status, await response.read())

        await asyncio.gather(*map(ask, range(self.count)))
        return dict(sorted(answers.items()))
