"""Keeps this proxy in step with the others on its journal: their limits, their load and their sessions."""

import asyncio
import contextlib
import functools
import logging
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping

from samestream.core.clock import monotonic
from samestream.core.hosts import this_process_table
from samestream.core.jsonio import Object
from samestream.core.log import log
from samestream.exchange.gateway import Gateway
from samestream.journal.database import Unavailable
from samestream.journal.reading.reader import Reader
from samestream.journal.storage.proxies import Row, is_alone, leave, trade_rows
from samestream.scheduling.places import Demand, PlaceClaim, claim_for
from samestream.scheduling.reports import report_of, take_reports
from samestream.scheduling.scheduler import FORGOTTEN_SECONDS
from samestream.upstream.pool import Pool

_REPORT_SECONDS = 0.25
_POLL_SECONDS = 0.05  # while a request waits for a place that another proxy has
_PATIENCE_SECONDS = 1


@contextlib.asynccontextmanager
async def in_step(gateway: Callable[[], Gateway]) -> AsyncIterator[None]:
    """`gateway` returns the current gateway, because a reload replaces it."""
    if not (new_reader := gateway().new_reader):
        yield
        return
    peers = _Peers(gateway, new_reader())
    await peers.join()
    task = gateway().tasks.keep_running(peers.keep_in_step)
    try:
        yield
    finally:
        task.cancel()
        await peers.close()


class _Peers:
    def __init__(self, gateway: Callable[[], Gateway], reader: Reader) -> None:
        self._gateway = gateway
        self._reader = reader
        self._places = gateway().places
        self._id = f"{this_process_table()}|{os.getpid()}|{secrets.token_hex(4)}"
        self._heard: dict[str, tuple[int, float]] = {}  # each other proxy's latest beat, and when it was first seen
        self._reports: dict[str, Object] = {}
        self._report_at = 0.0
        self._is_registered = False
        self._is_waiting = False

    async def join(self) -> None:
        """Call this before any request is served."""
        with contextlib.suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(self._trade(), _PATIENCE_SECONDS)

    async def keep_in_step(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if self._is_waiting else _REPORT_SECONDS):
                    await self._places.changed.wait()
            step = asyncio.ensure_future(self._step())
            try:
                if not (await asyncio.wait([step], timeout=_PATIENCE_SECONDS))[0]:
                    self._lose_touch("the database is taking too long")
                await step
            except Unavailable as error:
                self._lose_touch(str(error))
                await asyncio.sleep(_REPORT_SECONDS)
            finally:
                step.cancel()

    async def close(self) -> None:
        with contextlib.suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(
                self._reader.read(lambda store: leave(store.database, [self._id])), _PATIENCE_SECONDS
            )
        await self._reader.close()

    async def _step(self) -> None:
        if self._places.proxies == 1 and self._is_registered:
            self._places.changed.clear()
            if await self._reader.read(lambda store: is_alone(store.database, self._id)):
                return
        await self._trade()

    async def _trade(self) -> None:
        places = self._places
        was_out_of_touch = places.rank is not None
        if not was_out_of_touch:  # from here on, no request may start without a granted place
            places.proxies = max(places.proxies, 2)
        demands = places.give_back()
        is_due = monotonic() >= self._report_at
        report = self._report() if is_due else None
        claims_beside = functools.partial(_claims, demands)
        is_gone = functools.partial(self._is_gone, {} if was_out_of_touch else dict(self._heard))
        try:
            others, claims = await self._reader.read(
                lambda store: trade_rows(store.database, self._id, claims_beside, report, is_gone)
            )
        except BaseException:
            places.proxies = len(self._heard) + 1
            places.grant({})
            raise
        self._hear(others, afresh=places.rank is not None)
        if is_due:
            self._report_at = monotonic() + _REPORT_SECONDS * 0.9
            self._take({proxy: row.report for proxy, row in others.items() if row.report})
        self._is_waiting = bool(others) and any(demand.waiting for demand in demands.values())
        # Requests that started on a share meanwhile have used the places.
        granted = {name: taken - demands[name].running for name, (taken, _) in claims.items()}
        is_valid = places.rank is None
        places.rank = None
        places.grant(granted if is_valid and others else {})

    def _hear(self, others: Mapping[str, Row], afresh: bool) -> None:
        now = monotonic()
        if afresh and others:
            log(logging.INFO, "limits are shared again")
        if len(others) != len(self._heard):
            log(logging.INFO, "the number of proxies on this journal changed", proxies=len(others) + 1)
        known = {} if afresh else self._heard
        self._heard = {
            proxy: known[proxy] if proxy in known and known[proxy][0] == row.beat else (row.beat, now)
            for proxy, row in others.items()
        }
        self._is_registered = True
        self._places.proxies = len(others) + 1
        if not others:
            self._take({})

    def _is_gone(self, heard: Mapping[str, tuple[int, float]], proxy: str, beat: int) -> bool:
        last_beat, at = heard.get(proxy, (None, 0))
        return (beat == last_beat and monotonic() - at > FORGOTTEN_SECONDS) or _has_ended(proxy)

    def _lose_touch(self, reason: str) -> None:
        places = self._places
        if places.rank is None and self._heard:
            log(logging.WARNING, "the proxies cannot talk, so each goes on with its share of each limit", reason=reason)
        places.proxies = len(self._heard) + 1
        places.rank = sorted([self._id, *self._heard]).index(self._id)
        self._is_registered = False
        self._is_waiting = False
        self._take_loads({}, {})
        places.grant({})

    def _report(self) -> Object:
        gateway = self._gateway()
        replicas: Object = {}
        for backend in gateway.backends.values():
            replicas |= report_of(backend.pool.scheduler, _names(backend.pool), monotonic())
        return {
            "keys": {name: quota.report() for name, quota in gateway.quotas.items()},
            "replicas": replicas,
            "prunes": bool(gateway.config.journal.max_age or gateway.config.journal.max_size),
            "runs": list(gateway.run.labels) if gateway.run else [],
        }

    def _take(self, reports: dict[str, Object]) -> None:
        for proxy, report in reports.items():
            before = self._reports.get(proxy, {}).get("keys", {})
            for name, quota in self._gateway().quotas.items():
                quota.take_report(report["keys"].get(name, {}), before.get(name, {}))
        self._take_loads(reports, self._reports)
        self._reports = reports
        if writer := self._gateway().writer:
            writer.prunes = all(self._id < proxy for proxy, report in reports.items() if report["prunes"])
            writer.running_runs = [label for report in reports.values() for label in report["runs"]]

    def _take_loads(self, reports: Mapping[str, Object], earlier: Mapping[str, Object]) -> None:
        latest, before = ({proxy: one["replicas"] for proxy, one in some.items()} for some in (reports, earlier))
        for backend in self._gateway().backends.values():
            take_reports(backend.pool.scheduler, _names(backend.pool), self._id, latest, before, monotonic())


def _names(pool: Pool) -> dict[str, str]:
    return {replica.url: pool.name_of(replica.url) for replica in pool.replicas}


def _claims(demands: Mapping[str, Demand], others: Mapping[str, Row]) -> Object:
    claims = {}
    for name, demand in demands.items():
        whole = PlaceClaim(demand.limit, ())
        theirs = [
            whole if row.claims is None else PlaceClaim(*row.claims.get(name, (0, ()))) for row in others.values()
        ]
        claims[name] = list(claim_for(demand, theirs))
    return claims


def _has_ended(proxy: str) -> bool:
    """A proxy that was killed on this machine need not be waited for."""
    table, pid, _ = proxy.rsplit("|", 2)
    if table != this_process_table():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
