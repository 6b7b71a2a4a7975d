"""OpenAI's Responses."""

from samestream.apis.base import Api, Counting
from samestream.apis.openai import error_body
from samestream.apis.responses.encoder import ResponsesEncoder
from samestream.apis.responses.history import refers_to
from samestream.apis.responses.request import translate
from samestream.core import paths
from samestream.core.jsonio import Object


def _with_sampling(body: Object, chosen: Object) -> Object:
    return body | {name: chosen[name] for name in ("temperature", "top_p") if name in chosen and body.get(name) is None}


_COUNTING = Counting("/v1/responses/input_tokens", {"object": "response.input_tokens"})
API = Api(paths.RESPONSES, "chat", ResponsesEncoder, error_body, translate, refers_to, _with_sampling, _COUNTING)
