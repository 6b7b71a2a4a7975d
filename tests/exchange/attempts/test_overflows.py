"""An overflow gets OpenAI's code even if the server hides it, and no other failure does."""

import pytest

from tests.exchange.attempts.test_turns import refusing
from tests.support.backend import DONE, chunk


def words(count):
    return [{"role": "user", "content": "tide " * count}]


@pytest.mark.parametrize(("count", "is_overflow"), [(5000, True), (4000, False)])
async def test_a_failure_of_a_clearly_overlong_prompt(start, backend, count, is_overflow):
    backend.pages["/v1/models"]["data"][0]["context_length"] = 4096
    refusing(backend, "tide", "Check the server logs for details.", 500)
    reply = await (await start(main={"dialect": "xinference"})).ask(messages=words(count))
    assert (reply.answer.error["code"] == "context_length_exceeded") == is_overflow


@pytest.mark.parametrize(("count", "status"), [(5000, 400), (3900, 200)])
async def test_a_cut_to_a_smaller_context_than_the_listed_one(start, backend, count, status):
    backend.pages["/v1/models"]["data"][0]["context_length"] = 32768
    counted = chunk() | {"choices": [], "usage": {"prompt_tokens": 3988, "completion_tokens": 1, "total_tokens": 3989}}
    backend.script = lambda request: request.stream(chunk({"content": "ok"}, finish="stop"), counted, DONE)
    proxy = await start(main={"dialect": "xinference"})
    assert (await proxy.ask(messages=words(count), max_tokens=100, stream=False)).status == status


@pytest.mark.parametrize(
    ("tokens", "max_tokens", "status", "requests"),
    [(420, 100, 400, 2), (404, 100, 200, 2), (403, 100, 200, 1), (510, 1, 400, 2), (510, None, 400, 2)],
)
async def test_a_slight_cut_is_told_from_a_prompt_that_just_fits(start, backend, tokens, max_tokens, status, requests):
    def launched_with_512(request):
        read = min(tokens, 512 - 8 - request.json.get("max_tokens", 0))
        choice = {"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
        return request.reply({"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": 1}})

    backend.pages["/v1/models"]["data"][0]["context_length"] = 32768
    backend.script = launched_with_512
    proxy = await start(main={"dialect": "xinference"})
    reply = await proxy.ask(messages=words(300), max_tokens=max_tokens, stream=False)
    assert (reply.status, len(backend.posts)) == (status, requests)
