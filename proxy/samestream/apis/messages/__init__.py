"""Anthropic's Messages."""

from samestream.apis.base import Api, Counting
from samestream.apis.messages.encoder import MessagesEncoder, error_body
from samestream.apis.messages.request import translate
from samestream.core import paths

API = Api(
    paths.MESSAGES, "chat", MessagesEncoder, error_body, translate, counting=Counting("/v1/messages/count_tokens", {})
)
