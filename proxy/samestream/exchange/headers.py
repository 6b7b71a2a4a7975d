"""The response headers that say where an answer comes from, and what was done to its request."""

from urllib.parse import quote

from samestream.core.record import Provenance
from samestream.exchange.opening import Exchange

_LONGEST_HEADER = 2000


async def begin_events(exchange: Exchange, provenance: Provenance) -> None:
    exchange.client.headers |= headers_of(exchange, provenance)
    await exchange.client.begin(200, "text/event-stream")


def headers_of(exchange: Exchange, provenance: Provenance) -> dict[str, str]:
    if not exchange.accepted.recorded:
        return {}
    headers = {"x-samestream-id": exchange.id, "x-samestream-source": provenance.source}
    if exchange.identity.fingerprint:
        headers["x-samestream-fingerprint"] = exchange.identity.fingerprint
    if provenance.recording:
        headers["x-samestream-recording"] = _header_safe(provenance.recording)
    if provenance.backend:
        headers["x-samestream-backend"] = _header_safe(provenance.backend)
    if provenance.fallback_from:
        headers["x-samestream-fallback"] = _header_safe(provenance.backend)
    if provenance.dialect:
        headers["x-samestream-dialect"] = _header_safe(provenance.dialect)
    if provenance.injected:
        headers["x-samestream-injected"] = _header_safe(",".join(provenance.injected))
    if provenance.fitted:
        headers["x-samestream-fitted"] = _header_safe(",".join(provenance.fitted))
    if ignored := all_ignored(exchange, provenance):
        headers["x-samestream-ignored"] = _header_safe(",".join(ignored))
    if provenance.truncated:
        counts = ",".join(f"{key}={one}" for key, one in provenance.truncated.items())
        headers["x-samestream-truncated"] = _header_safe(counts)
    return headers


def _header_safe(text: str) -> str:
    """Clients and imported recordings choose some of the names that headers carry."""
    if text.isascii() and text.isprintable() and len(text) < _LONGEST_HEADER:
        return text
    return quote(text, ",")[:_LONGEST_HEADER]


def all_ignored(exchange: Exchange, provenance: Provenance) -> list[str]:
    return list(dict.fromkeys([*exchange.accepted.ignored, *provenance.ignored]))
