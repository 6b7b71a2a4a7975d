"""Each chat case through Responses and Messages, with the official SDKs: the same answer as chat gives."""

import anthropic
import openai
import pytest

from samestream.core.jsonio import arguments_value
from tests.conformance.cases import CASES, player
from tests.support.offline import body_of

CHATS = [case for case in CASES if "prompt" not in case["request"]]


def extras(request):
    """What neither protocol spells in its own way passes through to the backend."""
    own = ("model", "messages", "tools", "tool_choice", "stream", "stream_options", "n")
    return {name: value for name, value in request.items() if name not in own}


async def through_responses(client, request):
    tools = [{"type": "function"} | tool["function"] for tool in request.get("tools", ())]
    choice = request.get("tool_choice", "auto")
    choice = {"type": "function"} | choice["function"] if isinstance(choice, dict) else choice
    asked = {
        "model": request.get("model", "m"),
        "input": "Hi",
        "tools": tools,
        "tool_choice": choice,
        "extra_body": extras(request),
    }
    async with client.responses.stream(**asked) as stream:
        response = [event async for event in stream][-1].response
    openai.types.responses.Response.model_validate(response.to_dict() | {"tools": []})
    thoughts = "".join(item.content[0].text for item in response.output if item.type == "reasoning")
    calls = [(item.name, item.arguments) for item in response.output if item.type == "function_call"]
    return response.output_text, thoughts, calls, response.status == "incomplete"


async def through_messages(client, request):
    functions = [tool["function"] for tool in request.get("tools", ())]
    tools = [
        {"name": one["name"], "input_schema": one.get("parameters", {}), "strict": one.get("strict", False)}
        for one in functions
    ]
    choice = request.get("tool_choice", "auto")
    if isinstance(choice, dict):
        choice = {"type": "tool"} | choice["function"]
    else:
        choice = {"type": choice.replace("required", "any")}
    asked = {
        "model": request.get("model", "m"),
        "max_tokens": 999,
        "messages": body_of()["messages"],
        "tools": tools,
        "tool_choice": choice,
    }
    async with client.messages.stream(**asked, extra_body=extras(request)) as stream:
        message = await stream.get_final_message()
    text, thoughts = ("".join(getattr(block, kind, "") for block in message.content) for kind in ("text", "thinking"))
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    return text, thoughts, calls, message.stop_reason in ("max_tokens", "refusal")


@pytest.mark.parametrize("case", CHATS, ids=lambda case: case["name"])
async def test_case(case, backend, start):
    request = case["request"] | {"messages": body_of()["messages"]}
    several = [{"force": {"n": request["n"]}}] if "n" in request else []  # the protocols then give the first choice
    proxy = await start(main={"dialect": case["dialect"]}, rules=case["rules"] + several)
    backend.script = player(case, case["writes"])
    chat = (await proxy.ask(**request | {"stream": True})).answer
    async with openai.DefaultAsyncHttpxClient(verify=False) as http:  # loading certificates is slow
        options = {"api_key": "none", "max_retries": 0, "http_client": http}

        async def anew(asking):
            backend.script = player(case, case["writes"])
            return await asking

        responses = anew(through_responses(openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", **options), request))
        messages = anew(through_messages(anthropic.AsyncAnthropic(base_url=proxy.url, **options), request))
        if chat.error:
            for failing, kind in ((responses, openai.APIError), (messages, anthropic.APIError)):
                with pytest.raises(kind) as raised:
                    await failing
                assert raised.value.body.get("error", raised.value.body)["message"].endswith(chat.error["message"])
            return
        cut = chat.finish_reason in ("length", "content_filter")
        assert await responses == (chat.content, chat.reasoning, chat.calls, cut)
        text, thoughts, calls, message_cut = await messages
    assert (text, thoughts, message_cut) == (chat.content, chat.reasoning, cut)
    assert [name for name, _ in calls] == [name for name, _ in chat.calls]
    for (_, given), (_, written) in [] if cut else zip(calls, chat.calls, strict=True):
        valid = arguments_value(written)
        assert {key: value for key, value in given.items() if valid is not None or value} == (
            {"INVALID_JSON": written} if valid is None else valid
        )
