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
    may_be_too_many = len(data) > 2 * min(limits.json_objects, limits.json_values)  # each takes at least two bytes
    if may_be_too_many or (incoming.claim and len(data) > _FITS_ANY_CLAIM):
        containers, values = await offload(len(data), checked_counts, data, limits)
        if incoming.claim:
            incoming.claim.grow(await offload(len(data), for_parsing, data, containers, values))
    return await offload(len(data), read_body, data, limits)
