"""One configured backend: its credentials, its dialect and the models that it lists."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Mapping
from typing import Any

from samestream.config.packs import PLAIN_DIALECT
from samestream.config.schema import BackendConfig, Config
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.log import log
from samestream.core.text import excerpt
from samestream.dialects import detect
from samestream.dialects.dialect import Dialect
from samestream.dialects.errors import read_http_error
from samestream.dialects.script import Result, Script, Step
from samestream.upstream.call import Message
from samestream.upstream.connection import Origin
from samestream.upstream.credentials import CREDENTIALS, hide_credentials
from samestream.upstream.fetch import Fetched, fetch
from samestream.upstream.health import watch_replicas
from samestream.upstream.hosting import Hosting, address_of
from samestream.upstream.pool import Pool
from samestream.upstream.scripts import run_script

_FORWARDED = ("traceparent", "tracestate", "x-scale-up-timeout", "x-wait-for-model", "x-use-cache", "x-hf-bill-to")
_RELIST_SECONDS = 30


class Backend:
    def __init__(self, name: str, own: BackendConfig, config: Config, dialects: Mapping[str, Dialect]) -> None:
        self.name = name
        self.pool = Pool(name, [Origin(address_of(url), own.ca_file) for url in own.url], own.max_queue)
        self.cards: dict[str, Object] = {}  # the models that it last listed
        self.dialect: Dialect | None = None
        self.config = own
        self.hosting = Hosting(own)
        self._own_credential = f"Bearer {own.api_key}" if own.api_key else self.pool.replicas[0].basic_auth
        self._located = not self.hosting.space
        # By default a failure is tried again only where there is another replica to try.
        self.retries = min(len(own.url) - 1, 2) if own.retries is None else own.retries
        self._checking: asyncio.Task[None] | None = None
        self._detecting: asyncio.Task[Dialect] | None = None
        self._listed_at = float("-inf")
        self._tasks: set[asyncio.Task[Any]] = set()
        self.adopt(config, dialects)

    def adopt(self, config: Config, dialects: Mapping[str, Dialect]) -> None:
        """Takes on the settings that all backends share, at the start and after a reload."""
        self._common = dialects[PLAIN_DIALECT].common
        self._timeouts = config.timeouts
        self._quick = config.timeouts.model_copy(update={"first_output": config.timeouts.connect})
        self._most = config.limits.answer
        self._dialects = dialects
        self._proxy_has_keys = bool(config.auth.keys)
        self._use(dialects.get(self.dialect.name if self.dialect else self.config.dialect))

    def start(self) -> None:
        """Looks at the server early, so that the first request need not, and keeps watch over replicas."""
        self.in_background(self.list_models({}))
        if not self._checking:
            self._checking = asyncio.create_task(
                watch_replicas(self.pool, self.config, self.hosting.sleeps, self._probe)
            )

    def retire(self) -> None:
        """Requests under way go on."""
        if self._checking:
            self._checking.cancel()

    async def _probe(self, origin: Origin) -> Fetched:
        own_model = self.dialect and self.dialect.pack.own_model
        return await self.tell(origin, Message("GET", own_model[0] if own_model else "/v1/models", self.headers({})))

    def headers(self, client: Mapping[str, str]) -> dict[str, str]:
        """The headers that this backend gets for a client's request. Nothing else crosses."""
        headers = (
            {}
            if self._crossing.isdisjoint(client)
            else {name: client[name] for name in client if name in self._crossing}
        )
        if self._own_credential:
            headers["authorization"] = self._own_credential
        elif "x-api-key" in headers:  # as Anthropic's clients send it; inference servers read only the other
            headers.setdefault("authorization", f"Bearer {headers['x-api-key']}")
        return headers | self.config.headers

    async def identify(self, client: Mapping[str, str]) -> Dialect:
        if not self._located:
            await self._locate()
        if self.dialect:
            return self.dialect
        if joined := self._detecting:
            with contextlib.suppress(ApiError):
                await asyncio.shield(joined)
            if self.dialect:
                return self.dialect
        # Another caller's failure proves nothing: this one may have the right key.
        self._detecting = self.in_background(self._detect(client))
        return await asyncio.shield(self._detecting)

    def report(self, origin: Origin, error: ApiError | None) -> None:
        """How a request on a replica ended."""
        self.pool.report(origin, error)
        if error and error.code == "backend_unreachable" and all(one.ejected for one in self.pool.replicas):
            # Whatever answers there next may be another server.
            self._use(self._dialects.get(self.config.dialect))
            self._located = not self.hosting.space

    async def surveyed(self, client: Mapping[str, str]) -> Dialect:
        """The dialect, fitted to what the server offers right now: an app may be replaced at any time."""
        dialect = (self._located and self.dialect) or await self.identify(client)
        script = dialect.survey(self.config.mapping)
        return await self.run(script, self.headers(client)) if script else dialect

    async def run(self, script: Script[Result], headers: Mapping[str, str], origin: Origin | None = None) -> Result:
        """With an origin, the caller holds a turn there."""

        async def send(step: Step) -> bytes:
            message = Message(step.method, step.path, headers, step.body, step.content_type)
            answer = await (self._fetch(origin, message) if origin else self.ask(message))
            if answer.status >= 300:
                raise self.refusal(answer, headers)
            return answer.body

        return await run_script(script, send)

    def refusal(self, answer: Fetched, headers: Mapping[str, str]) -> ApiError:
        error = read_http_error(answer.status, answer.body, self._common)
        error.retry_after = answer.headers.get("retry-after")
        hide_credentials(headers, error)
        return error

    async def list_models(self, client: Mapping[str, str]) -> list[Object]:
        own_model = (await self.identify(client)).pack.own_model
        headers = self.headers(client)
        answer = await self.ask(Message("GET", own_model[0] if own_model else "/v1/models", headers))
        if not own_model:
            return self._read_list(answer, headers)
        described = answer.json()
        name = str((described.get(own_model[1]) if isinstance(described, dict) else None) or self.name)
        self.cards = {name: {"id": name}}
        return [{"id": name}]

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
            return await self._fetch(await admitted, message)
        finally:
            turn.leave()

    async def tell(self, origin: Origin, message: Message) -> Fetched:
        """One try, with little patience."""
        return await fetch(origin, message, self._quick, self._most)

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
        self.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=0.25)  # lets an abort reach the server
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.pool.close()

    def _use(self, dialect: Dialect | None) -> None:
        self.dialect, wanted = dialect, self.config.forward_auth
        if wanted is None:
            wanted = not self.hosting.is_space and (not dialect or dialect.pack.forward_auth)
        self.forwards_credentials = wanted and not (self._own_credential or self._proxy_has_keys)
        self._crossing = frozenset(_FORWARDED + CREDENTIALS if self.forwards_credentials else _FORWARDED)
        if dialect:
            self.pool.max_concurrency = self.config.max_concurrency or dialect.pack.max_concurrency
        else:
            self.pool.max_concurrency = self.pool.max_concurrency or self.config.max_concurrency

    async def _ask_any(self, message: Message) -> Fetched:
        *others, last = sorted(self.pool.replicas, key=lambda origin: origin.ejected)
        for origin in others:
            with contextlib.suppress(ApiError):
                return await self._fetch(origin, message)
        return await self._fetch(last, message)

    async def _fetch(self, origin: Origin, message: Message) -> Fetched:
        since = time.monotonic()
        while True:
            try:
                answer = await fetch(origin, message, self._timeouts, self._most)
            except ApiError as error:
                if error.code == "backend_unreachable":
                    self.pool.report(origin, error)
                raise
            if answer.status >= 500 and self.hosting.space:
                await self._locate()  # it may have been paused, and would never wake
            if (wait := self.hosting.wait_before_retry(answer.status, answer.headers, answer.body, since)) is None:
                return answer
            await asyncio.sleep(wait)

    async def _locate(self) -> None:
        address = await self.hosting.locate_space(self.headers({}), self._quick)
        if address and address != self.pool.replicas[0].url:
            self.pool.replicas = [Origin(address, self.config.ca_file)]
        self._located = True

    def _read_list(self, answer: Fetched, headers: Mapping[str, str]) -> list[Object]:
        if answer.status >= 300:
            raise self.refusal(answer, headers)
        listing = answer.json()
        cards = listing.get("data") or [] if isinstance(listing, dict) else None
        if not isinstance(cards, list):
            raise bad_answer(f"the backend's model list cannot be read: {excerpt(answer.body)}")
        self.cards = {card["id"]: card for card in cards if isinstance(card, dict) and isinstance(card.get("id"), str)}
        self._listed_at = time.monotonic() if self.cards else float("-inf")
        return list(self.cards.values())

    async def _detect(self, client: Mapping[str, str]) -> Dialect:
        # A caller's key goes only to a server that asks for one: it may turn out to be a stranger's app.
        headers = self.headers({})
        answers = [await self._ask_any(Message("GET", "/v1/models", headers))]
        if answers[0].status in (401, 403) and self.headers(client) != headers:
            answers = [await self._ask_any(Message("GET", "/v1/models", headers := self.headers(client)))]
        if answers[0].status in (502, 503) and self.hosting.sleeps:  # it has had its time to wake
            raise self.refusal(answers[0], headers)
        cards = []
        with contextlib.suppress(ApiError):
            cards = self._read_list(answers[0], headers)
        found = detect.by_owner(self._dialects.values(), cards)
        for path, dialect in detect.probes(self._dialects.values()):
            if found:
                break
            answers.append(await self._ask_any(Message("GET", path, headers)))
            if detect.confirms(dialect, path, answers[-1].json()):
                found = dialect
        # A server that is loading, has no model yet or refuses this caller has not shown what it is.
        shown = (cards or answers[0].status in (404, 405)) and all(answer.status < 500 for answer in answers)
        dialect = found or self._dialects[PLAIN_DIALECT]
        if found or shown:
            self._use(dialect)
            log(logging.INFO, "dialect detected", backend=self.name, dialect=dialect.name)
        return dialect
