"""Ollama's native API. Its OpenAI-compatible API cannot switch off the Modelfile's penalty."""

from typing import Any

from samestream.core import jsonio
from samestream.core.errors import bad_request
from samestream.core.events import Call, Delta
from samestream.core.jsonio import Object
from samestream.core.pictures import url_of
from samestream.core.request import Request
from samestream.dialects.decoder import Decoder, unreadable
from samestream.dialects.dialect import AnswerRules, Dialect, Outgoing, only_prompt


class OllamaDecoder(Decoder):
    def _event(self, value: Any, suspect: bool, deltas: list[Delta]) -> None:
        if type(value) is dict and value.get("error"):
            raise self._reported(value)
        if type(value) is not dict or "done" not in value:
            raise unreadable("an event", value)
        self._note_model(value.get("model"))
        message = value.get("message") or {"content": value.get("response"), "thinking": value.get("thinking")}
        if not _is_message(message) or not isinstance(value.get("done_reason"), str | None):
            raise unreadable("an event", value)
        delta = Delta(0, message.get("content") or "", message.get("thinking") or "", suspect=suspect)
        delta.calls = [_call(call) for call in message.get("tool_calls") or ()] or None
        delta.logprobs = {"content": value["logprobs"]} if value.get("logprobs") else None
        deltas.append(delta)
        self._needs_finish = True
        if value["done"]:
            delta.finish = value.get("done_reason") or "stop"
            self.done = True
            self.ended = True
            if "eval_count" in value and "prompt_eval_count" in value:
                self._count_tokens(value["prompt_eval_count"], value["eval_count"])


def _is_message(message: Any) -> bool:
    try:
        texts = [message.get("content"), message.get("thinking")]
        for call in message.get("tool_calls") or ():
            texts += call.get("id"), (call.get("function") or {}).get("name")
    except (AttributeError, TypeError):
        return False
    return all(isinstance(text, str | None) for text in texts)


def _call(call: Object) -> Call:
    function = call.get("function") or {}
    return Call(
        None, call.get("id"), function.get("name"), jsonio.dumps(function.get("arguments") or {}).decode(), True
    )


class Ollama(Dialect):
    decoder_type = OllamaDecoder

    def render_body(self, model: str, params: Object) -> Object:
        return self.encode(Request("chat", model, params), AnswerRules()).body

    def _in_own_protocol(self, outgoing: Outgoing, request: Request) -> None:
        body = outgoing.body
        body["stream"] = outgoing.expected.stream  # Ollama streams by default
        body.setdefault("truncate", False)  # or it cuts a long prompt and answers as if it had read all of it
        if "stop" in body:
            body["options"] = body.get("options", {}) | {"stop": body.pop("stop")}
        if request.constrained:
            if type(described := request.params["response_format"].get("json_schema") or {}) is not dict:
                raise bad_request("`response_format.json_schema` must be an object", "response_format.json_schema")
            body["format"] = described.get("schema", "json")
        if effort := body.pop("reasoning_effort", None):
            body.setdefault("think", False if effort == "none" else effort)
        if not request.offered_tools():
            body.pop("tools", None)
        for name in ("response_format", "tool_choice"):
            body.pop(name, None)
        if request.kind == "chat":
            names: dict[str, str] = {}
            outgoing.path = "/api/chat"
            body["messages"] = [_message(one, names) for one in body["messages"]]
            return
        # Without `raw`, Ollama wraps the prompt in the chat template. Fill-in-the-middle needs the template.
        outgoing.path = "/api/generate"
        body["prompt"] = only_prompt(request, self.name)
        body["raw"] = "suffix" not in body
        if type(body.get("logprobs")) is int:
            body["top_logprobs"] = body["logprobs"]
            body["logprobs"] = True


def _message(message: Object, names: dict[str, str]) -> Object:
    content = message.get("content") or ""
    shaped: Object = {"role": message["role"], "content": content}
    if isinstance(content, list):
        urls = [url_of(part) or "" for part in content if part.get("type") != "text"]
        if not all(url.startswith("data:") for url in urls):
            raise bad_request("Ollama takes only text, and images that are inline", "messages")
        shaped["content"] = "\n".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
        shaped["images"] = [url.partition(",")[2] for url in urls]
    if thinking := message.get("reasoning_content") or message.get("reasoning"):
        shaped["thinking"] = thinking
    for call in message.get("tool_calls") or ():
        try:
            function = call["function"]
            arguments = function.get("arguments") or {}
            arguments = jsonio.loads(arguments.encode()) if isinstance(arguments, str) else arguments
            names[str(call.get("id"))] = function["name"]
        except (KeyError, TypeError, AttributeError, ValueError):
            raise bad_request(
                "an earlier tool call needs a function with a name and JSON arguments", "messages"
            ) from None
        shaped.setdefault("tool_calls", []).append(
            {"id": call.get("id"), "function": {"name": function["name"], "arguments": arguments}}
        )
    if "tool_call_id" in message:
        shaped |= {"tool_call_id": message["tool_call_id"], "tool_name": names.get(str(message["tool_call_id"]), "")}
    return shaped
