"""Past responses: retrieving one, listing its input, and deleting it."""

from urllib.parse import parse_qsl

from samestream.apis import responses
from samestream.apis.responses.items import input_items
from samestream.core.errors import ApiError, bad_request, unavailable
from samestream.core.jsonio import Object
from samestream.core.record import Record
from samestream.core.tasks import LARGE, offload
from samestream.core.text import one_line
from samestream.exchange.client import Incoming
from samestream.exchange.gateway import Gateway
from samestream.journal.reading.history import deletion_id
from samestream.stream.recorded import whole_response

ID_PREFIX = responses.API.encoder.id_prefix
PAST_RESPONSE = f"{responses.API.path}/"


async def _find(gateway: Gateway, incoming: Incoming, response_id: str) -> Record:
    wanted = response_id.removeprefix(ID_PREFIX)
    caller = gateway.caller(incoming.headers)
    found = (
        await gateway.history.find({wanted: True}, responses.API.path, incoming.key_name, caller)
        if gateway.history
        else {}
    )
    if (record := found.get(wanted)) and record.outcome == "ok" and record.resolved and record.response:
        return record
    message = f"the response `{one_line(response_id, 80)}` is not among your exchanges that the journal holds in full"
    raise ApiError(404, message, "response_not_found")


async def read_response(gateway: Gateway, incoming: Incoming) -> Object:
    response_id, _, part = incoming.path.removeprefix(PAST_RESPONSE).partition("/")
    query = dict(parse_qsl(incoming.query))
    if part not in ("", "input_items"):
        raise ApiError(404, f"samestream has no route GET {one_line(incoming.path)}", "unknown_route")
    if query.get("stream") == "true":
        raise bad_request("a past response cannot be streamed again; leave `stream` out", "stream")
    record = await _find(gateway, incoming, response_id)
    if part:
        return input_items(record.id, record.request, query)
    return await offload(LARGE * (len(record.deltas or ()) > 1000), whole_response, record)


async def delete_response(gateway: Gateway, incoming: Incoming) -> Object:
    """The exchange stays in the journal, which is the operator's record. A second record marks it as deleted."""
    record = await _find(gateway, incoming, incoming.path.removeprefix(PAST_RESPONSE))
    answer = {"id": ID_PREFIX + record.id, "object": "response", "deleted": True}
    mark = Record(
        deletion_id(record.id),
        started=gateway.wall_clock(),
        path=PAST_RESPONSE + ID_PREFIX + record.id,
        key_name=record.key_name,
        caller=record.caller,
        request_id=incoming.request_id,
        response=answer,
    )
    if gateway.writer:
        await gateway.writer.submit(mark, 4096)
        if not gateway.writer.healthy:
            raise unavailable("the journal cannot be written, so the deletion may be lost", "journal_unavailable")
    elif gateway.history:
        gateway.history.remember(mark)
    return answer
