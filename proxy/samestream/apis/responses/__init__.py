"""OpenAI's Responses."""

from samestream.apis.base import Api
from samestream.apis.openai import error_body
from samestream.apis.responses.answer import ResponsesEncoder
from samestream.apis.responses.history import refers_to
from samestream.apis.responses.request import translate

API = Api("/v1/responses", "chat", ResponsesEncoder, error_body, translate, refers_to)
