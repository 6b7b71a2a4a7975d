import asyncio
import json
import re

import pytest

from samestream.config.load import load_setup
from samestream.stream.rerun import Rerun
from tests.support.backend import DONE, USAGE, chunk, says, text
from tests.support.offline import HI, tools
from tests.support.protocols import messages, read_message, read_response, responses
from tests.support.proxy import eventually


class Replicas:
    """Two replicas. The nth generation on either plays the nth script, which is a list of events or a status."""

    def __init__(self, backends):
        self.backends, self.scripts, self.asked = backends, [], []
        self.continues, self.renders = True, True
        for backend in backends:
            backend.script = self

    async def __call__(self, request):
        body = request.json
        if request.path == "/tokenize" and not self.renders:
            return await request.reply({}, 404)
        if request.path == "/tokenize":
            return await request.reply({"tokens": [*map(ord, self._rendered(body))]})
        if request.path == "/detokenize":
            return await request.reply({"prompt": "".join(map(chr, body["tokens"]))})
        self.asked.append(body | {"replica": request.headers["host"]})
        if isinstance(script := self.scripts[len(self.asked) - 1], int):
            return await request.reply({"error": {"message": "No"}}, script)
        request.begin()
        for event in script:
            await (event(request) if callable(event) else request.send(event))
        return request.end()

    def _rendered(self, body):
        turns = "".join(f"{one['role']}: {one['content']}|" for one in body.get("messages", ()))
        if body.get("continue_final_message") and self.continues:
            return turns[:-1]
        return body.get("prompt", f"{turns}assistant: ")


async def drop(request):
    request.writer.close()


async def hang(request):
    await request.closed.wait()


@pytest.fixture
async def replicas(backend, new_backend):
    return Replicas([backend, await new_backend()])


@pytest.fixture
def start_with(start, replicas):
    def run(*scripts, main=None, **config):
        replicas.scripts = scripts
        return start(main={"url": [one.url for one in replicas.backends]} | (main or {}), **config)

    return run


def recomputed(record):
    return Rerun.as_recorded(record, load_setup({})).outcome().response["choices"]


BREAKS = {
    "backend_connection_lost": [drop],
    "incomplete_answer": [],
    "backend_aborted": [chunk(finish="abort"), DONE],
    "500": [{"error": {"message": "CUDA out of memory", "code": 500}}],
    "silence_timeout": [hang],
}


@pytest.mark.parametrize("code", BREAKS)
async def test_each_kind_of_break_is_resumed_on_another_replica(start_with, replicas, code):
    proxy = await start_with([text("One t"), *BREAKS[code]], says("One", " two"), timeouts={"silence": 0.3})
    reply = await proxy.ask(stream=True)
    assert (reply.answer.content, reply.answer.error) == ("One two", None)
    first, second = (one.pop("replica") for one in replicas.asked)
    assert first != second and replicas.asked[0] == replicas.asked[1]
    record = proxy.record(reply)
    assert [(one.way, one.error) for one in record.attempts] == [("first", code), ("repeat", "")]
    assert (record.flags, record.usage, recomputed(record)) == (["resumed"], USAGE, record.response["choices"])
    assert await proxy.metric("resumed_streams_total", result="repeated") == await proxy.metric("requests_total") == 1
    assert await proxy.metric("broken_streams_total") == 0


async def test_plain_content_is_continued_with_a_lower_limit(start_with, replicas):
    usage = chunk() | {"choices": [], "usage": {"prompt_tokens": 13, "completion_tokens": 2, "total_tokens": 15}}
    rest = [text(" two"), chunk(finish="length"), usage, DONE]
    proxy = await start_with([text("One"), text(" "), drop], rest, says("Anew"), main={"dialect": "vllm"}, mode="pin")
    reply = await proxy.ask(stream=True, max_tokens=5, stream_options={"include_usage": True})
    assert (reply.answer.content, reply.answer.finish_reason) == ("One two", "length")
    assert reply.answer.usage == {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    sent = replicas.asked[1]
    assert (sent["messages"], sent["max_tokens"]) == ([*HI, {"role": "assistant", "content": "One"}], 2)
    assert (sent["continue_final_message"], sent["add_generation_prompt"]) == (True, False)
    record = proxy.record(reply)
    assert (record.pinned, record.answer_hash, recomputed(record)) == (False, "", record.response["choices"])
    assert await proxy.metric("resumed_streams_total", result="continued") == 1
    assert (await proxy.ask(stream=True, max_tokens=5)).answer.content == "Anew"


async def test_a_completion_is_continued_and_a_stop_string_spans_the_seam(start_with, replicas):
    pieces = [{"choices": [{"text": one}]} for one in ("a ST", "OP b")]
    proxy = await start_with([pieces[0], drop], [pieces[1], DONE], main={"dialect": "vllm"})
    assert (await proxy.ask(prompt="Go ", stream=True, max_tokens=9, stop="STOP")).answer.content == "a "
    assert replicas.asked[1]["prompt"] == "Go a ST"


@pytest.mark.parametrize(
    ("first", "fields"),
    [
        ([chunk({"reasoning_content": "Hm"}), text("One")], {}),
        ([text("<think>Hm</think>One")], {}),
        ([text("One")], {"response_format": {"type": "json_object"}}),
        ([text("One")], {"tools": tools("f"), "tool_choice": "required"}),
        ([text("One")], {"max_tokens": 3}),
        ([text("One")], {"n": 2}),
        ([text("One")], {"messages": [*HI, {"role": "assistant", "content": "So"}]}),
    ],
)
async def test_what_cannot_be_continued_is_repeated(start_with, replicas, first, fields):
    proxy = await start_with(
        [*first, drop], [*first, text(" two", "stop"), DONE], main={"dialect": "vllm"}, rules=[{"enforce": False}]
    )
    assert (await proxy.ask(stream=True, **fields)).answer.content == "One two"
    assert replicas.asked[0] | {"replica": ""} == replicas.asked[1] | {"replica": ""}


@pytest.mark.parametrize("lacks", ["continues", "renders"])
async def test_a_turn_that_may_be_closed_is_not_continued(start_with, replicas, lacks):
    proxy = await start_with([text("One"), drop], says("One two"), main={"dialect": "vllm"})
    setattr(replicas, lacks, False)
    assert (await proxy.ask(stream=True)).answer.content == "One two" and replicas.asked[1]["messages"] == HI


@pytest.mark.parametrize("refusal", [400, says("no space")])
async def test_a_failed_continuation_is_repeated(start_with, refusal):
    proxy = await start_with([text("One "), drop], refusal, says("One two"), main={"dialect": "vllm"})
    record = proxy.record(reply := await proxy.ask(stream=True))
    assert reply.answer.content == "One two" and recomputed(record) == record.response["choices"]
    assert [one.way for one in record.attempts] == ["first", "continue", "repeat"]
    assert await proxy.metric("resumed_streams_total", result="repeated") == 1


@pytest.mark.parametrize(
    ("second", "result"), [(says("One S", "x"), "diverged"), (says("On"), "diverged"), (503, "failed")]
)
async def test_the_client_gets_what_was_held_and_the_first_error(start_with, second, result):
    proxy = await start_with([text("One ST"), drop], second)
    answer = (reply := await proxy.ask(stream=True, stop="STOP")).answer
    assert (answer.content, answer.error["code"]) == ("One ST", "backend_connection_lost")
    assert "it could not be resumed" in answer.error["message"]
    assert await proxy.metric("resumed_streams_total", result=result) == 1
    assert recomputed(record := proxy.record(reply)) == record.response["choices"]


@pytest.mark.parametrize(
    ("ending", "main"),
    [
        ([drop], {"resume": False}),
        ([drop], {"retries": 0}),
        ([{"error": {"message": "maximum context length", "code": 400}}], {}),
    ],
)
async def test_what_is_not_resumed_nor_given_to_a_fallback(start, replicas, ending, main):
    replicas.scripts, urls = [[text("One"), *ending]], [one.url for one in replicas.backends]
    backends = {"main": {"url": urls, "fallback": "spare"} | main, "spare": {"url": urls[0]}}
    proxy = await start(backends=backends, rules=[{"backend": "main"}])
    reply = await proxy.ask(stream=True)
    assert (reply.answer.content, len(replicas.asked), proxy.record(reply).flags) == (
        "One",
        1,
        [],
    ) and reply.answer.error


async def test_the_other_protocols_see_one_stream(start_with):
    proxy = await start_with(*[[text("One"), drop], says("One two")] * 2)
    response = read_response((await responses(proxy, stream=True)).data)
    assert (response["status"], response["output"][0]["content"][0]["text"]) == ("completed", "One two")
    assert read_message((await messages(proxy, stream=True)).data)[0] == [("text", "One two")]


async def test_callers_who_share_an_answer_are_kept_alive_and_it_is_pinned(start_with, replicas):
    joined, paused = asyncio.Event(), asyncio.Event()
    scripts = [text("One"), lambda _: joined.wait(), drop], [lambda _: paused.wait(), *says("One two")]
    proxy = await start_with(*scripts, mode="pin", timeouts={"keep_alive": 0.05})
    async with proxy.open(stream=True) as first, proxy.open(stream=True) as second:
        joined.set()
        await eventually(lambda: len(replicas.asked) == 2)
        await first.content.readuntil(b": keep-alive")
        paused.set()
        for response in (first, second):
            assert b'" two"' in (rest := await response.read()) and rest.endswith(b"[DONE]\n\n")
    assert (await proxy.ask()).answer.content == "One two" and len(replicas.asked) == 2
    assert await proxy.metric("resumed_streams_total") == 1


async def test_choices_that_are_requests_of_their_own(start_with, replicas):
    scripts = says("A"), [text("B"), drop], says("B", "b"), 503, says("C")
    proxy = await start_with(*scripts, main={"dialect": "transformers", "retries": 2})
    record = proxy.record(reply := await proxy.ask(stream=True, n=3, temperature=1, seed=42))
    assert [one.content for one in reply.answer.choices.values()] == ["A", "Bb", "C"]
    assert [one["seed"] for one in replicas.asked] == [42, 43, 43, 44, 44]
    assert recomputed(record) == record.response["choices"] and json.dumps(record.to_json())


async def test_a_replica_of_another_model_never_continues(start_with, replicas):
    proxy = await start_with([text("One"), drop], says("Other"), main={"dialect": "vllm"})
    proxy.server.app.gateway.backends["main"].pool.replicas[0].verified = False
    answer = (await proxy.ask(stream=True)).answer
    assert (answer.content, answer.error["code"]) == ("One", "backend_connection_lost")


async def test_it_waits_for_a_busy_replica_and_not_on_the_dead_one(start_with, replicas):
    free = asyncio.Event()
    scripts = [text("Busy"), lambda _: free.wait(), *says(".")], [text("One"), drop], says("One two")
    proxy = await start_with(*scripts, main={"max_concurrency": 1})
    async with proxy.open(stream=True) as busy:
        resumed = asyncio.create_task(proxy.ask(stream=True))
        pool = proxy.server.app.gateway.backends["main"].pool
        await eventually(lambda: pool.waiting or resumed.done())
        free.set()
        await busy.read()
    assert (await resumed).answer.content == "One two"
    assert replicas.asked[0]["replica"] == replicas.asked[2]["replica"] != replicas.asked[1]["replica"]


async def test_a_frozen_replica_is_not_asked_to_count_tokens(start_with, replicas):
    async def freeze(request):
        frozen = next(one for one in replicas.backends if request in one.posts)
        frozen.script = frozen.renders = hang
        await hang(request)

    rest = [{"choices": [{"text": " two"}]}, DONE]
    scripts = rest, [{"choices": [{"text": "One"}]}, freeze], rest
    proxy = await start_with(*scripts, main={"dialect": "vllm"}, timeouts={"silence": 0.3})
    await proxy.ask(prompt="Go", stream=True)  # so that the first replica is next
    assert (await proxy.ask(prompt="Go", stream=True, max_tokens=9)).answer.content == "One two"
    assert replicas.asked[2]["max_tokens"] == 6


async def test_a_choice_that_had_not_begun_is_not_lost(start_with):
    choices = [{"choices": [{"index": at, "delta": {"content": "AB"[at]}, "finish_reason": "stop"}]} for at in (0, 1)]
    proxy = await start_with([choices[0], drop], [*choices, DONE])
    assert [one.content for one in (await proxy.ask(stream=True, n=2)).answer.choices.values()] == ["A", "B"]


async def test_token_ids_are_not_repeated_at_the_seam(start_with):
    tokens = [{"choices": [{"delta": {"content": "abc"[at]}, "token_ids": [at]}]} for at in range(3)]
    proxy = await start_with([*tokens[:2], drop], [*tokens, chunk(finish="stop"), DONE])
    assert re.findall(rb'"token_ids":\[(\d)', (await proxy.ask(stream=True)).data) == [b"0", b"1", b"2"]
