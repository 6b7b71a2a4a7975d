"""OpenAI's Responses."""

from samestream.apis.base import Api
from samestream.apis.openai import error_body
from samestream.apis.responses.encoder import ResponsesEncoder
from samestream.apis.responses.history import refers_to
from samestream.apis.responses.request import translate
from samestream.core.jsonio import Object

API = Api("/v1/responses", "chat", ResponsesEncoder, error_body, translate, refers_to)
COUNT_PATH = "/v1/responses/input_tokens"


def with_sampling(body: Object, chosen: Object) -> Object:
    """Adds the temperature and top-p that the proxy chose, because a response reports the values that applied."""
    return body | {name: chosen[name] for name in ("temperature", "top_p") if name in chosen and body.get(name) is None}
