"""Checks a reply for an overflow that the server has hidden, and asks the server again if that is in doubt."""

from collections.abc import Mapping

from samestream.core import jsonio
from samestream.core.errors import ApiError
from samestream.core.events import Ending
from samestream.core.jsonio import Object
from samestream.core.tasks import offload
from samestream.exchange.attempts.sending import Hop
from samestream.exchange.prepare import Prepared
from samestream.exchange.steps import Reply
from samestream.policy.overflow import hidden_overflow, silent_cut, with_other_room
from samestream.upstream.call import Message


async def checked_for_overflow(reply: Reply, prepared: Prepared, hop: Hop, headers: Mapping[str, str]) -> Reply:
    facts = prepared.facts
    request = prepared.plan.request
    usage = reply.ending.usage
    overflow = None
    if error := reply.ending.error:
        if not (reply.produced or reply.waking):
            overflow = await offload(len(hop.incoming.body), hidden_overflow, request, facts.entry, error)
    elif usage and (cut := silent_cut(request, facts.dialect.pack, facts.entry, usage)):
        is_cut = cut.is_certain or await _counts_differently(prepared, usage, hop, headers)
        overflow = cut.error if is_cut else None
    return reply._replace(ending=Ending(usage=usage, error=overflow)) if overflow else reply


async def _counts_differently(prepared: Prepared, usage: Object, hop: Hop, headers: Mapping[str, str]) -> bool:
    """About one prompt in a hundred has a suspect length by chance. If the check fails, the answer stands."""
    outgoing = prepared.outgoing
    body = await offload(len(hop.incoming.body), jsonio.dumps, with_other_room(outgoing.body))
    try:
        answer = (await hop.backend.fetch(Message("POST", outgoing.path, headers, body), hop.replica)).json()
        counted = answer["usage"]["prompt_tokens"]
    except (ApiError, KeyError, TypeError):
        return False
    return type(counted) is int and counted > 0 and counted != usage["prompt_tokens"]
