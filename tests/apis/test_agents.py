"""Two-turn tool loops with real agent frameworks: live, then offline from an export."""

import agents
import anthropic
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI

from tests.support.backend import says
from tests.support.proxy import command_beside

agents.set_tracing_disabled(True)
QUESTION = "Weather in Paris?"


async def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}"


async def model(request):
    """Writes its reasoning and its call as text, in pieces, as a server without parsers does."""
    last = request.json["messages"][-1]
    if last["role"] == "tool":
        await request.stream(*says("It is: ", last["content"]))
    else:
        written = (
            '<think>Hm</think>Let me look.<tool_call>{"name": "weather", "arguments": {"city": "Paris"}}</tool_call>'
        )
        await request.stream(*says(*(written[at : at + 7] for at in range(0, len(written), 7))))


async def openai_agents(url, clients, stream, **options):
    chosen = agents.OpenAIResponsesModel("m", clients[0])
    agent = agents.Agent(name="a", instructions="Be brief.", model=chosen, tools=[agents.function_tool(weather)])
    if not stream:
        return (await agents.Runner.run(agent, QUESTION, **options)).final_output
    run = agents.Runner.run_streamed(agent, QUESTION, **options)
    assert [event async for event in run.stream_events()]
    return run.final_output


async def openai_agents_by_reference(url, clients, stream):
    return await openai_agents(url, clients, stream, auto_previous_response_id=True)


async def anthropic_runner(url, clients, stream):
    asked = {"model": "m", "max_tokens": 99, "messages": [{"role": "user", "content": QUESTION}], "stream": stream}
    runner = clients[1].beta.messages.tool_runner(tools=[anthropic.beta_async_tool(weather)], **asked)
    return (await runner.until_done()).content[0].text


async def langchain(chat_model):
    state = await create_agent(chat_model, [weather]).ainvoke({"messages": [("user", QUESTION)]})
    return state["messages"][-1].text


async def langchain_responses(url, clients, stream):
    return await langchain(ChatOpenAI(model="my-codex-7b", base_url=f"{url}/v1", api_key="k", streaming=stream))


async def langchain_messages(url, clients, stream):
    return await langchain(ChatAnthropic(model="m", base_url=url, api_key="k", streaming=stream))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("agent", "path"),
    [
        (openai_agents, "/v1/responses"),
        (openai_agents_by_reference, "/v1/responses"),
        (langchain_responses, "/v1/responses"),
        (anthropic_runner, "/v1/messages"),
        (langchain_messages, "/v1/messages"),
    ],
)
async def test_a_tool_loop(start, backend, clients, tmp_path, agent, path, stream):
    proxy, backend.script = await start(), model
    assert await agent(proxy.url, await clients(proxy), stream) == "It is: Sunny in Paris"
    *_, called, result = backend.posts[-1].json["messages"]
    thought = None if agent is langchain_responses and stream else "Hm"  # it reads only summaries from a stream
    assert (called["content"], called.get("reasoning_content")) == ("Let me look.", thought)
    assert called["tool_calls"][0]["id"] == result["tool_call_id"]
    assert [(record.path, record.outcome) for record in proxy.records()] == [(path, "ok")] * 2

    export = tmp_path / "run.jsonl"
    export.write_text((await command_beside("log", "export", "--journal", proxy.journal)).stdout)
    for journal in (proxy.journal, str(export)):
        offline = await start(mode="offline", journal={"url": journal})
        assert await agent(offline.url, await clients(offline, "another-key"), stream) == "It is: Sunny in Paris"
    assert len(backend.posts) == 2
