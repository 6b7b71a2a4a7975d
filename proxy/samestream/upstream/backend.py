"""One configured backend: its credentials, its dialect and the models that it lists."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Mapping
from typing import Any

from samestream.config.schema import BackendConfig, Config
from samestream.core import jsonio
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.log import log
from samestream.core.text import excerpt
from samestream.dialects import detect
from samestream.dialects.dialect import Dialect
from samestream.dialects.errors import read_http_error
from samestream.upstream.call import Fetched, Message, fetch
from samestream.upstream.connection import Origin
from samestream.upstream.pool import Pool

CREDENTIALS = ("authorization", "x-api-key")
_FORWARDED = ("traceparent", "tracestate", "x-scale-up-timeout", "x-wait-for-model", "x-use-cache", "x-hf-bill-to")
_RELIST_SECONDS = 30


class Backend:
    def __init__(self, name: str, own: BackendConfig, config: Config, dialects: Mapping[str, Dialect]) -> None:
        self.name = name
        self.pool = Pool(name, own.url, own.max_queue)
        self.cards: dict[str, Object] = {}  # the models that it last listed
        self.dialect: Dialect | None = None
        self.config = own
        self._timeouts = config.timeouts
        self._quick = config.timeouts.model_copy(update={"first_output": config.timeouts.connect})
        self._most = config.limits.answer
        self._dialects = dialects
        self._detecting: asyncio.Task[Dialect] | None = None
        self._listed_at = float("-inf")
        self._tasks: set[asyncio.Task[Any]] = set()
        self._use(dialects.get(own.dialect))

    @property
    def forwards_credentials(self) -> bool:
        return not self.config.api_key and self.config.forward_auth is not False

    def headers(self, client: Mapping[str, str]) -> dict[str, str]:
        """The headers that this backend gets for a client's request. Nothing else crosses."""
        names = _FORWARDED + CREDENTIALS if self.forwards_credentials else _FORWARDED
        headers = {name: client[name] for name in names if name in client}
        if self.config.api_key:
            headers["authorization"] = f"Bearer {self.config.api_key}"
        return headers

    async def identify(self, client: Mapping[str, str]) -> Dialect:
        if self.dialect:
            return self.dialect
        if joined := self._detecting:
            with contextlib.suppress(ApiError):
                await asyncio.shield(joined)
            if self.dialect:
                return self.dialect
        # Another caller's failure proves nothing: this one may have the right key.
        self._detecting = self.in_background(self._detect(self.headers(client)))
        return await asyncio.shield(self._detecting)

    def unreachable(self) -> None:
        """Whatever answers there next may be another server."""
        self._use(self._dialects.get(self.config.dialect))

    async def list_models(self, client: Mapping[str, str]) -> list[Object]:
        return self._read_list(await self.ask(Message("GET", "/v1/models", self.headers(client))))

    def relist_soon(self, client: Mapping[str, str]) -> None:
        if time.monotonic() - self._listed_at > _RELIST_SECONDS:
            self._listed_at = time.monotonic()
            self.in_background(self.list_models(client))

    async def ask(self, message: Message) -> Fetched:
        # Where the dialect itself sets a limit, any second request disturbs the first.
        if not (self.dialect and self.dialect.pack.max_concurrency):
            return await self._ask_any(message)
        admitted: asyncio.Future[Origin] = asyncio.get_running_loop().create_future()
        turn = self.pool.enter(lambda origin: None if admitted.done() else admitted.set_result(origin))
        try:
            return await fetch(await admitted, message, self._timeouts, self._most)
        finally:
            turn.leave()

    async def tell(self, origin: Origin, message: Message) -> None:
        await fetch(origin, message, self._quick, self._most)

    def in_background(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        def finished(task: "asyncio.Task[Any]") -> None:
            self._tasks.discard(task)
            if task is self._detecting:
                self._detecting = None
            if not task.cancelled() and not isinstance(task.exception(), ApiError):
                task.result()

        task = asyncio.create_task(work)
        task.add_done_callback(finished)
        self._tasks.add(task)
        return task

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=0.25)  # lets an abort reach the server
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.pool.close()

    def _use(self, dialect: Dialect | None) -> None:
        self.dialect = dialect
        if dialect:
            self.pool.max_concurrency = self.config.max_concurrency or dialect.pack.max_concurrency
        else:
            self.pool.max_concurrency = self.pool.max_concurrency or self.config.max_concurrency

    async def _ask_any(self, message: Message) -> Fetched:
        *others, last = self.pool.replicas
        for origin in others:
            with contextlib.suppress(ApiError):
                return await fetch(origin, message, self._timeouts, self._most)
        return await fetch(last, message, self._timeouts, self._most)

    def _read_list(self, answer: Fetched) -> list[Object]:
        if answer.status >= 300:
            error = read_http_error(answer.status, answer.body, self._dialects[detect.FALLBACK].common)
            error.retry_after = answer.retry_after
            raise error
        listing = json_of(answer)
        cards = listing.get("data") or [] if isinstance(listing, dict) else None
        if not isinstance(cards, list):
            raise bad_answer(f"the backend's model list cannot be read: {excerpt(answer.body)}")
        self.cards = {card["id"]: card for card in cards if isinstance(card, dict) and isinstance(card.get("id"), str)}
        self._listed_at = time.monotonic() if self.cards else float("-inf")
        return list(self.cards.values())

    async def _detect(self, headers: Mapping[str, str]) -> Dialect:
        answers = [await self._ask_any(Message("GET", "/v1/models", headers))]
        cards = []
        with contextlib.suppress(ApiError):
            cards = self._read_list(answers[0])
        found = detect.by_owner(self._dialects.values(), cards)
        for path, dialect in detect.probes(self._dialects.values()):
            if found:
                break
            answers.append(await self._ask_any(Message("GET", path, headers)))
            if detect.confirms(dialect, path, json_of(answers[-1])):
                found = dialect
        # A server that is loading, has no model yet or refuses this caller has not shown what it is.
        shown = (cards or answers[0].status in (404, 405)) and all(answer.status < 500 for answer in answers)
        dialect = found or self._dialects[detect.FALLBACK]
        if found or shown:
            self._use(dialect)
            log(logging.INFO, "dialect detected", backend=self.name, dialect=dialect.name)
        return dialect


def json_of(answer: Fetched) -> Any:
    """The value of a successful answer, or None."""
    try:
        return jsonio.loads(answer.body) if answer.status == 200 else None
    except ValueError:
        return None
