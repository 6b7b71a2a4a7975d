"""Client protocols: a request in, an answer out."""

from samestream.apis import messages, openai, responses
from samestream.apis.base import Api

APIS = {api.path: api for api in (openai.CHAT, openai.COMPLETIONS, responses.API, messages.API)}


def api_at(path: str) -> Api:
    """The protocol in whose form a request to this path expects an error, even if its `base_url` is wrong."""
    return APIS.get(path) or next((api for api in APIS.values() if api.path in path), openai.CHAT)
