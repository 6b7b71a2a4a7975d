"""Counts each request in the metrics, and writes its log line."""

import logging

from samestream.core.errors import ApiError
from samestream.core.log import log
from samestream.core.record import Record
from samestream.exchange.answer import Answer
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway


def report_refusal(gateway: Gateway, incoming: Incoming, error: ApiError) -> None:
    """Counts and logs a request that did not become an exchange."""
    route = incoming.route or "other"
    gateway.metrics.refused(route, error, incoming.key_name)
    log(
        logging.INFO,
        "refused",
        request_id=incoming.request_id,
        key=incoming.key_name,
        route=route,
        status=error.status,
        code=error.code,
    )


def report(
    gateway: Gateway,
    incoming: Incoming,
    record: Record,
    model: str,
    streamed: bool,
    error: ApiError | None,
    answer: Answer,
) -> None:
    """Counts and logs an exchange that has ended.

    `model` is the backend's name for it.
    """
    backend = gateway.backends.get(record.backend)
    backend_label = backend.name if backend else "none"
    model_label = model if backend and model in backend.models else "other"
    if record.outcome == "cancelled":
        error = None
    gateway.metrics.observe(record, incoming.route or "passthrough", model_label, backend_label, streamed, error)
    if answer.resumed:
        gateway.metrics.resumed(backend_label, answer.resumed).inc()
    for result in answer.calls:
        gateway.metrics.tool_calls(model_label, result).inc()
    if gateway.run:
        gateway.run.note(record)
    if gateway.offline:
        gateway.metrics.looked_up(bool(record.recording))
    elif gateway.pins and record.is_generation:
        gateway.metrics.looked_up(record.source == "journal")
    if not gateway.logs_exchanges:
        return
    log(
        logging.WARNING if record.error or record.flags else logging.INFO,
        "exchange",
        id=record.id,
        request_id=record.request_id,
        key=record.key_name,
        path=record.path,
        model=record.model[:200],
        backend=record.backend,
        replica=record.replica,
        retries=record.retries,
        source=record.source,
        outcome=record.outcome,
        status=record.status,
        code=error and error.code,
        fault=error and error.fault,
        seconds=record.timings["total"],
        fitted=record.fitted,
        repairs=record.repairs,
        flags=record.flags,
        advice=record.advice,
    )
