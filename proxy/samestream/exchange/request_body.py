"""Parses a request's JSON, once it is known to be within the limits."""

from samestream.apis.body import checked_counts, read_body
from samestream.config.schema import Limits
from samestream.core.jsonio import Object
from samestream.core.memory import for_parsing
from samestream.core.tasks import offload
from samestream.exchange.client import Incoming

_FITS_ANY_CLAIM = 1024  # bytes; what each request has claimed already is enough for such a body


async def parsed_body(incoming: Incoming, limits: Limits) -> Object:
    data = incoming.body
    is_counted = incoming.claim and len(data) > _FITS_ANY_CLAIM
    if incoming.claim and is_counted:
        incoming.claim.grow(await offload(len(data), _memory_for, data, limits))
    return await offload(len(data), read_body if is_counted else _read_within_limits, data, limits)


def _memory_for(data: bytes, limits: Limits) -> int:
    return for_parsing(data, *checked_counts(data, limits))


def _read_within_limits(data: bytes, limits: Limits) -> Object:
    if _may_have_too_many(data, limits):
        checked_counts(data, limits)
    return read_body(data, limits)


def _may_have_too_many(data: bytes, limits: Limits) -> bool:
    """Counts the brackets and commas in strings too, which is far quicker than leaving them out."""
    if len(data) <= 2 * min(limits.json_objects, limits.json_values):  # each takes at least two bytes
        return False
    containers = data.count(b"{") + data.count(b"[")
    commas = data.count(b",") if len(data) > limits.json_values else 0
    return containers > limits.json_objects or containers + commas > limits.json_values
