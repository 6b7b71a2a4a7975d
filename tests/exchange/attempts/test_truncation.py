import re

import pytest

from samestream.core.errors import UsageError
from tests.support.backend import says

BOS = 1000
PROMPT = " ".join(map(str, range(10)))


async def tokenizer(request):
    """Each number in a text is a token; a message costs one more."""
    body = request.json
    rendered = " ".join(f"0 {message['content']}" for message in body.get("messages", ()))
    source = body.get("prompt", body.get("content", body.get("input", body.get("inputs", rendered))))
    if request.path.endswith("completions"):
        await request.stream(*says("Ok"))
    elif request.path == "/apply-template":
        await request.reply({"prompt": rendered})
    elif request.path == "/extras/detokenize":
        await request.reply({"text": " ".join(str(token) for token in body["tokens"] if token != BOS)})
    elif "inputs" in body:
        await request.reply([{"start": found.start(), "stop": found.end()} for found in re.finditer(r" ?\d+", source)])
    else:
        tokens = [BOS, *map(int, source.split())]
        await request.reply({"tokenize_response" if "chat" in request.path else "tokens": tokens})


@pytest.fixture
def truncating(start, backend):
    backend.script = tokenizer
    return lambda dialect, **rule: start(main={"dialect": dialect}, rules=[{"truncate": rule}])


@pytest.mark.parametrize(
    ("dialect", "cut", "prompt", "sent"),
    [
        ("vllm", "middle", PROMPT, [BOS, 0, 7, 8, 9]),
        ("vllm", "start", PROMPT, [BOS, 6, 7, 8, 9]),
        ("llamacpp", "end", PROMPT, [BOS, 0, 1, 2, 3]),
        ("vllm", "start", [list(range(10))], [5, 6, 7, 8, 9]),
        ("sglang", "end", ["1", PROMPT], [[BOS, 1], [BOS, 0, 1, 2, 3]]),
        ("llama-cpp-python", "middle", PROMPT, "0 7 8 9"),
        ("tgi", "middle", PROMPT, "0 1 7 8 9"),
    ],
)
async def test_a_prompt_is_cut(truncating, backend, dialect, cut, prompt, sent):
    proxy = await truncating(dialect, tokens=5, cut=cut)
    reply = await proxy.ask(prompt=prompt)
    record = proxy.record(reply)
    assert backend.posts[-1].json["prompt"] == sent and record.request["prompt"] == prompt
    assert reply.headers["x-samestream-truncated"] == "from={from},to={to},cut={cut}".format(**record.truncated)
    assert record.flags == ["truncated_prompt"] and record.truncated["from"] > record.truncated["to"]


async def test_a_prompt_that_fits_is_left_alone(truncating, backend):
    reply = await (await truncating("vllm", tokens=11)).ask(prompt=PROMPT)
    assert backend.posts[-1].json["prompt"] == PROMPT and "x-samestream-truncated" not in reply.headers


def chat():
    roles = (
        ["system", "user", "assistant", "user", "assistant", "tool", "assistant"] + ["user", "assistant"] * 2 + ["user"]
    )
    return [{"role": role, "content": str(number)} for number, role in enumerate(roles)]


@pytest.mark.parametrize(
    ("dialect", "cut", "kept"),
    [
        ("vllm", "start", [0, 7, 8, 9, 10, 11]),
        ("llamacpp", "middle", [0, 1, 2, 9, 10, 11]),
        ("tgi", "end", [0, 1, 2, 11]),
    ],
)
async def test_a_chat_loses_whole_turns(truncating, backend, dialect, cut, kept):
    reply = await (await truncating(dialect, tokens=14, cut=cut)).ask(messages=chat())
    assert [int(message["content"]) for message in backend.posts[-1].json["messages"]] == kept
    assert reply.headers["x-samestream-truncated"] == f"from=25,to={2 * len(kept) + 1},cut={cut}"


async def test_a_last_turn_that_is_too_long_is_refused(truncating):
    reply = await (await truncating("vllm", tokens=4)).ask(messages=chat())
    assert (reply.status, reply.answer.error["code"]) == (400, "context_length_exceeded")


async def test_without_a_tokenizer_route_the_rule_is_refused(truncating):
    with pytest.raises(UsageError, match="`xinference` has no tokenizer route"):
        await truncating("xinference", tokens=5)
    assert "has no tokenizer route" in (await (await truncating("auto", tokens=5)).ask()).answer.error["message"]
