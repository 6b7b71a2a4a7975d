"""Anthropic's Messages."""

from samestream.apis.base import Api
from samestream.apis.messages.encoder import MessagesEncoder, error_body
from samestream.apis.messages.request import translate

API = Api("/v1/messages", "chat", MessagesEncoder, error_body, translate)
COUNT_PATH = "/v1/messages/count_tokens"
