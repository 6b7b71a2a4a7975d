"""TGI's /generate routes, and the classic Inference API that takes the same body at its root."""

import contextlib
from collections.abc import Mapping
from typing import Any

from samestream.core.errors import ApiError, bad_answer
from samestream.core.events import Delta
from samestream.core.jsonio import Object
from samestream.core.request import Request
from samestream.dialects.decoder import Decoder, unreadable
from samestream.dialects.dialect import Dialect, Outgoing, only_prompt
from samestream.dialects.script import Script, fetch_json


class TgiDecoder(Decoder):
    _prompt_tokens: int | None = None

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        super().begin(status, headers)
        counted = headers.get("x-prompt-tokens", "")
        self._prompt_tokens = int(counted) if counted.isascii() and counted.isdigit() else None

    def _event(self, value: Any, suspect: bool, deltas: list[Delta]) -> None:
        if type(value) is list and len(value) == 1:
            value = value[0]
        if type(value) is dict and value.get("error"):
            raise self._reported(value)
        if type(value) is not dict or not ("token" in value or isinstance(value.get("generated_text"), str)):
            raise unreadable("an event", value)
        token = value.get("token")
        details = value.get("details") or {}
        if not (isinstance(token, dict | None) and type(details) is dict):
            raise unreadable("an event", value)
        # The last event of a stream has a token and the whole text again.
        text = ("" if token.get("special") else token.get("text") or "") if token else value.get("generated_text")
        if type(text) is not str or not isinstance(details.get("finish_reason"), str | None):
            raise unreadable("an event", value)
        deltas.append(delta := Delta(0, text, suspect=suspect))
        self._needs_finish = True
        if details or value.get("generated_text") is not None:
            delta.finish = details.get("finish_reason") or "stop"
            self.done = True
            self.ended = True
            prompt = details.get("input_length", self._prompt_tokens)
            if prompt is not None and "generated_tokens" in details:
                self._count_tokens(prompt, details["generated_tokens"])


class Tgi(Dialect):
    decoder_type = TgiDecoder

    def _in_own_protocol(self, outgoing: Outgoing, request: Request) -> None:
        asked = outgoing.body
        stream = outgoing.expected.stream
        # The classic route puts the prompt before the answer unless told not to.
        parameters = asked.get("parameters", {}) | {"details": True, "return_full_text": False}
        parameters["do_sample"] = "temperature" in parameters
        if "stop" in asked:
            parameters["stop"] = asked["stop"]
        if "response_format" in asked:
            parameters["grammar"] = asked["response_format"]
        outgoing.body = {"inputs": "", "parameters": parameters, "stream": stream}
        outgoing.path = "/generate_stream" if stream else "/generate"
        outgoing.other_path = "/"
        if request.kind == "chat":
            chat: Object = {
                name: asked[name] for name in ("model", "messages", "tools", "tool_choice") if name in asked
            }
            outgoing.before = _render(chat, outgoing)
        else:
            outgoing.body["inputs"] = only_prompt(request, self.name)


def _render(chat: Object, outgoing: Outgoing) -> Script[None]:
    try:
        rendered = yield from fetch_json("/chat_tokenize", chat)
    except ApiError as error:
        if error.status in (404, 405):
            raise ApiError(
                400, "this server has no /chat_tokenize, so it can only serve /v1/completions", "unsupported_route"
            ) from None
        raise
    text = rendered.get("templated_text") if isinstance(rendered, dict) else None
    if not isinstance(text, str):
        raise bad_answer("the answer of /chat_tokenize has no templated_text")
    # /generate prepends the BOS token, which most templates have already written.
    first = (rendered.get("tokenize_response") or [{}])[0]
    if first.get("text") and text.startswith(first["text"]):
        with contextlib.suppress(ApiError, KeyError, TypeError):
            again = yield from fetch_json("/tokenize", {"inputs": first["text"]})
            if [token["id"] for token in again[:2]] == [first["id"]] * 2:
                text = text.removeprefix(first["text"])
    outgoing.body["inputs"] = text
