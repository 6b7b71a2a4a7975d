import asyncio
import json
import os

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.proxy import COMMAND, eventually

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CALLER = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
SECRET = [{"role": "user", "content": "private words, card 4111"}]


@pytest.fixture
async def collector(new_backend):
    started = await new_backend()
    started.script = lambda request: request.reply(b"", kind="application/x-protobuf")
    return started


@pytest.fixture
def traced(spawn, configure, collector):
    def run(program=None, **variables):
        variables |= {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        config = configure(journal={"redact": "4111"})
        return spawn("serve", "--config", config, env=os.environ | variables, program=program)

    return run


async def first_span(collector):
    await eventually(lambda: collector.posts)
    span = ExportTraceServiceRequest.FromString(collector.posts[0].body).resource_spans[0].scope_spans[0].spans[0]
    values = {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}
    return span, values


async def test_a_span_lies_between_the_caller_and_the_backend(traced, collector, backend):
    reply = await (await traced()).ask(CALLER | {"authorization": "Bearer sk-private"}, messages=SECRET, stream=True)
    span, values = await first_span(collector)
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat m", TRACE, PARENT)
    assert backend.posts[0].headers["traceparent"] == f"00-{TRACE}-{span.span_id.hex()}-01"
    assert [values[f"gen_ai.{name}"] for name in ("request.model", "usage.input_tokens", "usage.output_tokens")] == [
        "m",
        3,
        2,
    ]
    assert values["gen_ai.response.finish_reasons"].values[0].string_value == "stop"
    assert values["samestream.id"] == reply.id
    assert (values["server.address"], values["server.port"]) == ("127.0.0.1", backend.port)
    assert values["gen_ai.request.choice.count"] == 1
    assert b"private" not in collector.posts[0].body and b"Hello" not in collector.posts[0].body


async def test_text_is_added_on_request_and_redacted(traced, collector):
    await (await traced(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")).ask(messages=SECRET)
    _, values = await first_span(collector)
    texts = [json.loads(values[f"gen_ai.{side}.messages"])[0]["parts"][0]["content"] for side in ("input", "output")]
    assert texts == ["private words, card [redacted]", "Hello"]


async def test_a_failure_has_its_type_but_not_its_message(traced, collector, backend):
    backend.script = lambda request: request.reply({"detail": "private words"}, 500)
    await (await traced()).ask()
    span, values = await first_span(collector)
    assert (span.status.code, values["error.type"]) == (2, "500") and b"private" not in collector.posts[0].body


async def test_a_stuck_collector_holds_up_neither_requests_nor_the_exit(traced, collector):
    proxy, collector.script = await traced(OTEL_EXPORTER_OTLP_TIMEOUT="600"), None
    await proxy.ask()
    await collector.next()
    assert {(await proxy.ask()).status for _ in range(20)} == {200}
    proxy.process.terminate()
    assert await asyncio.wait_for(proxy.process.wait(), 25) == 0


async def test_when_off_the_sdk_is_not_even_imported(traced, backend):
    proxy = await traced(COMMAND, OTEL_SDK_DISABLED="true", PYTHONPROFILEIMPORTTIME="1")
    await proxy.ask(CALLER)
    assert backend.posts[0].headers["traceparent"] == CALLER["traceparent"]
    assert "samestream.server" in proxy.log.read_text() and "opentelemetry" not in proxy.log.read_text()


async def test_a_variable_for_another_program_does_not_stop_it(traced):
    proxy = await traced(OTEL_PROPAGATORS="tracecontext,b3")
    assert (await proxy.ask()).status == 200 and "no traces are sent" in proxy.log.read_text()
