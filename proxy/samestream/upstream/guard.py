"""Where the server checks callers' keys, a route that it leaves open needs the key all the same."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from samestream.upstream.backend import Backend
from samestream.upstream.call import Message
from samestream.upstream.credentials import key_digest

# Every server guards its chat route, and checks the key before it refuses this body.
_CHAT = "/v1/chat/completions"
_NO_CHAT = b'{"messages": "PROBE of the key"}'
_NO_VERDICT = (408, 429, 502, 503, 504)


async def require_key(backend: Backend, client: Mapping[str, str], route: str) -> None:
    """Raises the server's own error if it would refuse this caller a chat. `route` is a method and a path."""
    credentials = backend.credentials
    guarded = (await backend.identify(client)).pack.routes.guarded
    if not credentials.forwarded or any(fnmatchcase(route, glob) for glob in guarded):
        return
    if key_digest(client) in credentials.accepted:
        return
    headers = credentials.headers(client)
    answer = await backend.fetch(Message("POST", _CHAT, headers, _NO_CHAT))
    if answer.status in (401, 403, *_NO_VERDICT) or 300 <= answer.status < 400:
        raise backend.error_in(answer, headers)
    credentials.accepted[key_digest(client)] = True
