"""One OpenTelemetry span for each exchange, following the GenAI conventions. Imported only if traces are on."""

import asyncio
import contextlib
import importlib
import os
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context

from samestream import __version__
from samestream.apis import APIS
from samestream.core.errors import UsageError
from samestream.core.jsonio import Object, dumps, well_formed
from samestream.core.record import Record
from samestream.diff.answers import ChoiceText, choice_texts

_FLUSH_SECONDS = 2
_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}
_USUAL_PORTS = {"http": 80, "https": 443}
_PARAMETERS = ("temperature", "top_p", "top_k", "max_tokens", "seed", "frequency_penalty", "presence_penalty")


def _exporter() -> SpanExporter:
    if (name := os.environ.get("OTEL_TRACES_EXPORTER") or "otlp") == "console":
        return ConsoleSpanExporter()
    if name != "otlp":
        raise UsageError(f"OTEL_TRACES_EXPORTER is `{name}`; samestream knows `otlp`, `console` and `none`")
    given = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if not (protocol := _PROTOCOLS.get(given or "http/protobuf")):
        raise UsageError(f"OTEL_EXPORTER_OTLP_PROTOCOL is `{given}`; samestream knows {' and '.join(_PROTOCOLS)}")
    module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter


class Traces:
    def __init__(self) -> None:
        capture = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self.with_content = capture.lower() in ("true", "span_only", "span_and_event")
        resource = Resource.create({"service.version": __version__})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "samestream"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        # The processor exports on its own thread, and drops spans when its queue is full.
        self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        self._tracer = self._provider.get_tracer("samestream", __version__)

    def begin(self, headers: Mapping[str, str]) -> tuple[Span, dict[str, str]]:
        """Returns the span, and the headers that make it the parent of the backend's span."""
        span = self._tracer.start_span("exchange", propagate.extract(headers, Context()), SpanKind.CLIENT)
        propagate.inject(onward := dict[str, str](), set_span_in_context(span))
        return span, onward

    def end(self, span: Span, record: Record, stored: Record | None) -> None:
        """`stored` is the record after redaction, or None if the span must not hold message content."""
        if span.is_recording():
            attributes = _attributes(record) | (_content(stored) if stored else {})
            span.set_attributes({name: value for name, value in attributes.items() if value not in (None, "", [])})
            span.update_name(f"{attributes['gen_ai.operation.name']} {attributes['gen_ai.request.model']}".strip())
            if record.outcome != "ok":  # an error's message may quote the prompt
                error = record.error or {"code": "cancelled"}
                span.set_attribute("error.type", error["code"] or str(error["status"]))
                span.set_status(StatusCode.ERROR)
        span.end()

    async def close(self) -> None:
        """A collector that is down must not hold up the exit."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)


def _attributes(record: Record) -> Object:
    operation = "text_completion" if record.kind == "completion" else "chat"
    asked = record.injected | (record.translated if isinstance(record.translated, dict) else {}) | record.ruled
    asked["max_tokens"] = asked.get("max_completion_tokens") or asked.get("max_tokens")
    numbers = {name: asked[name] for name in _PARAMETERS if type(asked.get(name)) in (int, float)}
    usage = record.usage or {}
    choices = choice_texts(record) if record.is_generation else []
    answering_model = record.ruled.get("model", record.model)
    server = urlsplit(record.replica)
    return {
        "server.address": server.hostname,
        "server.port": server.port or _USUAL_PORTS.get(server.scheme),
        "gen_ai.request.choice.count": _choice_count(asked) if record.is_generation else None,
        "gen_ai.operation.name": operation if record.is_generation else record.path.rpartition("/")[2][:50],
        "gen_ai.provider.name": record.dialect or record.backend,
        "gen_ai.request.model": well_formed(record.model),
        **{f"gen_ai.request.{name}": value for name, value in numbers.items() if abs(value) < 2**63},
        "gen_ai.response.id": record.is_generation
        and record.response
        and APIS[record.path].encoder.id_prefix + record.id,
        "gen_ai.response.model": well_formed(answering_model) if record.outcome == "ok" else None,
        "gen_ai.response.finish_reasons": [choice.finish for choice in choices if choice.finish],
        "gen_ai.usage.input_tokens": usage.get("prompt_tokens"),
        "gen_ai.usage.output_tokens": usage.get("completion_tokens") if record.is_generation else None,
        "gen_ai.usage.cache_read.input_tokens": record.cached_tokens,
        "gen_ai.conversation.id": well_formed(record.session),
        "gen_ai.request.stream": bool(asked.get("stream")) if record.is_generation else None,
        "samestream.id": record.id,
        "samestream.backend": record.backend,
        "samestream.key": record.key_name,
        "samestream.source": record.source,
        "samestream.flags": list(map(str, record.flags)),
    }


def _choice_count(asked: Object) -> int | None:
    count = asked.get("n") or 1
    return count if type(count) is int and count < 2**63 else None


def _content(record: Record) -> Object:
    if not (record.is_generation and record.translated):
        return {}
    messages = record.translated.get("messages") or [{"role": "user", "content": str(record.translated["prompt"])}]
    texts = {"input": list(map(_input_message, messages)), "output": list(map(_output_message, choice_texts(record)))}
    return {f"gen_ai.{side}.messages": dumps(value).decode() for side, value in texts.items()}


def _input_message(message: Object) -> Object:
    content = message.get("content") or []
    texts = [content] if isinstance(content, str) else [part.get("text") or f"[{part.get('type')}]" for part in content]
    parts: list[dict[str, Any]] = [{"type": "text", "content": text} for text in texts]
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message.get("tool_call_id"), "response": texts}]
    for call in message.get("tool_calls") or ():
        with contextlib.suppress(TypeError):  # the call may be malformed, in a request that the backend refused
            parts.append({"type": "tool_call", "id": call.get("id")} | call.get("function"))
    return {"role": message["role"], "parts": parts}


def _output_message(choice: ChoiceText) -> Object:
    texts = {"reasoning": choice.reasoning, "text": choice.content}
    parts = [{"type": kind, "content": text} for kind, text in texts.items() if text]
    parts += [{"type": "tool_call", "name": name, "arguments": arguments} for name, arguments in choice.calls]
    return {"role": "assistant", "parts": parts, "finish_reason": choice.finish}
