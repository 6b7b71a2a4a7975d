"""One configured backend: its replicas, its dialect and the models that it lists."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

from samestream.config.dialect_pack import CacheCounters, Sign
from samestream.config.load import Setup
from samestream.config.packs import PLAIN_DIALECT
from samestream.config.schema import DNS, BackendConfig
from samestream.core.clock import monotonic
from samestream.core.errors import ApiError, bad_answer
from samestream.core.jsonio import Object
from samestream.core.listing import entry_for
from samestream.core.log import log
from samestream.core.tasks import Tasks
from samestream.core.text import excerpt
from samestream.core.waiting import waking_pause
from samestream.dialects.dialect import Dialect
from samestream.dialects.errors import read_http_error
from samestream.dialects.registry import confirms_dialect, detection_probes, dialect_by_owner
from samestream.dialects.script import Result, Script, ScriptRequest
from samestream.scheduling.turn import Turn
from samestream.upstream.call import Message
from samestream.upstream.counters import watch_caches
from samestream.upstream.credentials import Credentials, keep_cookies, key_digest, without_credentials
from samestream.upstream.fetch import Fetched, fetch_from
from samestream.upstream.hosting import Hosting, address_of
from samestream.upstream.learned import PROBE_SECONDS, Learned
from samestream.upstream.pool import Lineage, Pool
from samestream.upstream.replica import Replica
from samestream.upstream.scripts import run_script
from samestream.upstream.watching import discover_replicas, watch_replicas

LISTING_SECONDS = 4  # the longest that a client waits for one backend's model list
_RELIST_SECONDS = 30


class Backend:
    def __init__(self, name: str, own: BackendConfig, tasks: Tasks, lineage: Lineage) -> None:
        """Call `configure` before any use."""
        self.name = name
        self.config = own
        self.tasks = tasks
        self.pool = Pool(name, [Replica(address_of(url), own.ca_file) for url in own.url], own.max_queue, lineage)
        self.hosting = Hosting(own)
        self.pool.prefers_verified = own.on_mismatch == "eject"
        self.credentials = Credentials(own, self.pool.replicas[0].basic_auth, self.hosting.is_space)
        self.learned = Learned(tasks)
        self.models: dict[str, Object] = {}  # the backend's latest model list, by name
        self.dialect: Dialect | None = None
        self.copies: dict[str, int] = {}  # the size of each shadow copy under way
        self._discovers = any(url.startswith(DNS) for url in own.url)
        self.balances = self._discovers or len(own.url) > 1
        # By default, a request is retried only if the backend has, or may soon have, another replica.
        usual = 2 if self._discovers else min(len(own.url) - 1, 2)
        self.retries = usual if own.retries is None else own.retries
        self._baseline: bytes | None = None
        self._located = not self.hosting.space
        self._listed_at = float("-inf")
        self._watching: list[asyncio.Task[None]] = []
        self._detecting: asyncio.Task[Dialect] | None = None
        self._listing: asyncio.Task[list[Object]] | None = None

    def configure(self, setup: Setup, dialects: Mapping[str, Dialect]) -> None:
        """Applies the settings that all backends share, at startup and after a reload."""
        config = setup.config
        baseline = setup.baselines.get(self.name)
        if baseline != self._baseline:
            self._baseline = baseline
            for replica in self.pool.replicas:
                replica.verify_at = 0
        self.pool.scheduler.holding.max_hold = self.config.max_hold
        self.pool.scheduler.trial_interval = self.config.health_interval
        self.timeouts = config.timeouts
        self.short_timeouts = config.timeouts.model_copy(update={"first_output": config.timeouts.connect})
        self.hosting.timeouts = self.short_timeouts
        self.longest_answer = config.limits.answer
        self._dialects = dialects
        self.learned.invalidate()
        self._proxy_checks_keys = config.auth.required
        self._use(dialects.get(self.dialect.name if self.dialect else self.config.dialect))

    def start(self) -> None:
        """Starts the health checks, and fetches the model list so that the first request need not wait for it."""
        self.tasks.start(self.list_models({}))
        if self._watching:
            return
        checks = partial(watch_replicas, self.pool, self.config, self.hosting.sleeps, self._check_health)
        self._watching.append(self.tasks.keep_running(checks))
        caches = partial(watch_caches, self.pool, self._cache_counters, self._fetch_counters, self.tasks)
        self._watching.append(self.tasks.keep_running(caches))
        if self._discovers:
            lookups = partial(discover_replicas, self.name, self.pool, self.config)
            self._watching.append(self.tasks.keep_running(lookups))

    def stop_checks(self) -> None:
        for task in self._watching:
            task.cancel()

    async def _check_health(self, replica: Replica) -> Fetched:
        return await self.fetch(Message("GET", _list_path(self.dialect), self.credentials.headers({})), replica, False)

    def _cache_counters(self) -> CacheCounters | None:
        return self.dialect.pack.cache_counters if self.dialect else None

    async def _fetch_counters(self, replica: Replica) -> Fetched:
        path = counters.path if (counters := self._cache_counters()) else ""
        return await self.fetch(Message("GET", path, self.credentials.headers({})), replica, patient=False)

    def report(self, replica: Replica, error: ApiError | None) -> None:
        """Records the outcome of a request on a replica."""
        was_ejected = replica.ejected
        if not error:
            replica.served_at = monotonic()
        self.pool.report(replica, error)
        if error and error.code in ("backend_unreachable", "backend_connection_lost") and not was_ejected:
            self.learned.invalidate()
        if error and error.code == "backend_unreachable" and all(one.ejected for one in self.pool.replicas):
            # Another kind of server may come up at this address, so the dialect is detected again.
            self._use(self._dialects.get(self.config.dialect))
            self._located = not self.hosting.space

    async def fetch(self, message: Message, replica: Replica | None = None, patient: bool = True) -> Fetched:
        """Sends one of the proxy's own requests to `replica`, or to each replica in turn.

        Returns a response of any status. Only a `patient` request waits for a slow or starting server.
        """
        if replica:
            return await self._fetch_from(replica, message, patient)
        failed: list[str] = []
        while True:
            async with self._any_replica(failed) as chosen:
                try:
                    return await self._fetch_from(chosen, message, patient)
                except ApiError as error:
                    failed.append(chosen.url)
                    if not error.transient or len(failed) >= len(self.pool.replicas):
                        raise

    @contextlib.asynccontextmanager
    async def _any_replica(self, failed: list[str]) -> AsyncIterator[Replica]:
        if self.dialect and self.dialect.pack.max_concurrency:  # any second request would disturb the first
            lease = await self.pool.acquire(Turn(avoid=failed, own=True))
            try:
                yield lease.replica
            finally:
                lease.release()
        else:
            yield min(self.pool.replicas, key=lambda one: (one.url in failed, one.ejected, one.failures))

    async def _fetch_from(self, replica: Replica, message: Message, patient: bool) -> Fetched:
        timeouts = self.timeouts if patient else self.short_timeouts
        began = monotonic()
        while True:
            try:
                answer = await fetch_from(replica, message, timeouts, self.longest_answer)
                waking = patient and await self.hosting.is_waking(answer.status, answer.headers, answer.body)
            except ApiError as error:
                # A server that lists its models may still fail every generation, so only this outcome is reported.
                if error.code == "backend_unreachable":
                    self.report(replica, error)
                raise
            if not waking:
                return answer
            pause = waking_pause(monotonic() - began, self.hosting.wake_timeout)
            if pause is None:
                raise self.error_in(answer, message.headers)
            await asyncio.sleep(pause)

    async def run(self, script: Script[Result], headers: dict[str, str], replica: Replica | None = None) -> Result:
        """Runs a script.

        Cookies from the server are added to `headers`, so that a load balancer sends every step to the same server.
        """

        async def send(step: ScriptRequest) -> bytes:
            answer = await self.fetch(Message(step.method, step.path, headers, step.body, step.content_type), replica)
            keep_cookies(headers, answer.headers.getall("set-cookie", ()))
            if answer.status >= 300:
                raise self.error_in(answer, headers)
            return answer.body

        return await run_script(script, send)

    def error_in(self, answer: Fetched, headers: Mapping[str, str]) -> ApiError:
        if answer.status < 300:
            return ApiError(503, "the backend is still starting", "backend_starting")
        error = read_http_error(answer.status, answer.body, self._dialects[PLAIN_DIALECT].common)
        return without_credentials(error.replace(retry_after=answer.headers.get("retry-after")), headers)

    async def identify(self, client: Mapping[str, str]) -> Dialect:
        if not self._located:
            if (address := await self.hosting.locate_space()) and address != self.pool.replicas[0].url:
                self.pool.replace([Replica(address, self.config.ca_file)])
            self._located = True
        if not self.dialect and self._detecting and not self._detecting.done():
            # That caller's detection may fail for lack of a key that this caller has.
            with contextlib.suppress(ApiError):
                await asyncio.shield(self._detecting)
        if self.dialect:
            return self.dialect
        self._detecting = self.tasks.start(self._detect(client))
        return await asyncio.shield(self._detecting)

    async def surveyed(self, dialect: Dialect, client: Mapping[str, str]) -> Dialect:
        """The dialect for what the server offers right now. A Gradio app may be replaced at any time."""
        script = dialect.survey(self.config.mapping)
        return await self.run(script, self.credentials.headers(client)) if script else dialect

    async def list_models(self, client: Mapping[str, str], probing: bool = False) -> list[Object]:
        """With `probing`, the proxy wants the list for itself and only borrows the client's key."""
        dialect = await self.identify(client)
        answer, headers = await self.get(_list_path(dialect), self.credentials.for_probe(client) if probing else client)
        if not (own_model := dialect.pack.own_model):
            return self._read_list(answer, headers)
        described = answer.json()
        name = str((described.get(own_model[1]) if isinstance(described, dict) else None) or self.name)
        self.models = {name: {"id": name}}
        self._listed_at = monotonic()
        return [{"id": name}]

    def refresh_models(self, client: Mapping[str, str], age: float = _RELIST_SECONDS) -> "asyncio.Task[Any] | None":
        """Fetches the model list in the background, unless the list is under `age` seconds old.

        Returns the running task, if there is any.
        """
        if not self._listing or self._listing.done():
            if monotonic() - self._listed_at < age:
                return None
            self._listed_at = monotonic()
            self._listing = self.tasks.start(self.list_models(client, probing=True))
        return self._listing

    def listed(self, name: str) -> Object | None:
        """The model's entry in the latest model list."""
        return entry_for(self.models, name, bool(self.dialect and self.dialect.pack.adapter_suffix))

    async def model_entry(self, name: str, dialect: Dialect, client: Mapping[str, str]) -> Object | None:
        """The model's entry in the model list.

        A request waits for the list only if the dialect depends on the model's engine.
        """
        needed = any(variant.when for variant in dialect.pack.variants)
        if needed and not self.listed(name) and (listing := self.refresh_models(client, age=0)):
            await asyncio.wait([listing], timeout=LISTING_SECONDS)
        elif needed or not self.listed(name):
            self.refresh_models(client)
        return self.listed(name)

    async def may_show(self, sign: Sign | None, client: Mapping[str, str]) -> bool:
        """Whether the server shows this sign, or has not yet said whether it does."""
        if not sign:
            return False
        question = ("sign", sign.path)

        async def look() -> bool:
            headers = self.credentials.headers(self.credentials.for_probe(client))
            answer = await self.fetch(Message("GET", sign.path, headers))
            if answer.status == 429 or answer.status >= 500:
                raise self.error_in(answer, headers)
            if answer.status in (401, 403):  # a gateway may block the path for good, or only for this caller
                return bool(self.learned.known(question))
            if not sign.pattern.search(answer.body.decode(errors="replace")):
                return False
            if not sign.unless:
                return True
            answer = await self.fetch(Message("GET", sign.unless.path, headers))
            return not sign.unless.pattern.search(answer.body.decode(errors="replace"))

        shown = await self.learned.ask(question, look, monotonic() + PROBE_SECONDS, partial(key_digest, client))
        return shown is not False

    async def get(self, path: str, client: Mapping[str, str]) -> tuple[Fetched, dict[str, str]]:
        """The answer, and the headers that were sent."""
        headers = self.credentials.headers(client)
        answer = await self.fetch(Message("GET", path, headers))
        self.credentials.note_status(client, answer.status)
        return answer, headers

    def _use(self, dialect: Dialect | None) -> None:
        self.dialect = dialect
        self.credentials.adapt(dialect.pack if dialect else None, self._proxy_checks_keys)
        if dialect:
            self.pool.max_concurrency = self.config.max_concurrency or dialect.pack.max_concurrency
        else:
            self.pool.max_concurrency = self.pool.max_concurrency or self.config.max_concurrency

    def _read_list(self, answer: Fetched, headers: Mapping[str, str]) -> list[Object]:
        if answer.status >= 300:
            raise self.error_in(answer, headers)
        listing = answer.json()
        entries = listing.get("data") or [] if isinstance(listing, dict) else None
        if not isinstance(entries, list):
            raise bad_answer(f"the backend's model list cannot be read: {excerpt(answer.body)}")
        self.models = {one["id"]: one for one in entries if isinstance(one, dict) and isinstance(one.get("id"), str)}
        self._listed_at = monotonic() if self.models else float("-inf")
        return list(self.models.values())

    async def _detect(self, client: Mapping[str, str]) -> Dialect:
        # The server may be a third party's app, so it gets the caller's key only after a 401 or 403.
        listing, headers = await self.get("/v1/models", {})
        if listing.status not in (401, 403):
            client = {}
        elif self.credentials.lends_key(client):
            listing, headers = await self.get("/v1/models", client)
        entries = []
        statuses = [listing.status]
        with contextlib.suppress(ApiError):
            entries = self._read_list(listing, headers)
        found = dialect_by_owner(self._dialects.values(), entries)
        for path, dialect in detection_probes(self._dialects.values(), entries):
            if not found:
                answer, _ = await self.get(path, self.credentials.for_probe(client))
                statuses.append(answer.status)
                found = dialect if confirms_dialect(dialect, path, answer.json()) else None
        # Detection is inconclusive while the server is loading, has no model yet or refuses this caller.
        shown = (entries or listing.status in (404, 405)) and max(statuses) < 500
        dialect = found or self._dialects[PLAIN_DIALECT]
        if found or shown:
            self._use(dialect)
            log(logging.INFO, "dialect detected", backend=self.name, dialect=dialect.name)
        return dialect


def _list_path(dialect: Dialect | None) -> str:
    return dialect.pack.own_model[0] if dialect and dialect.pack.own_model else "/v1/models"
