"""Agents before a server whose cache keeps one of them."""

import asyncio
import itertools

import pytest

from samestream.scheduling.residents import Pauses
from tests.support.backend import DONE, chunk
from tests.support.offline import tools
from tests.support.proxy import eventually
from tests.support.sessions import Agent


class SmallCache:
    def __init__(self, backend, names_hits):
        self.backend, self.names_hits, self.numbers = backend, names_hits, itertools.count()
        self.kept, self.queries, self.hits = ("", 0), 0, 0
        backend.script = self

    def __call__(self, request):
        task, tokens = request.json["messages"][1]["content"], len(request.body) // 4
        cached = self.kept[1] if self.kept[0] == task else 8
        self.kept, self.queries, self.hits = (task, tokens), self.queries + tokens, self.hits + cached
        counters = f"vllm:prefix_cache_queries_total {self.queries}\nvllm:prefix_cache_hits_total {self.hits}\n"
        self.backend.pages["/metrics"] = counters.encode()
        usage = {"prompt_tokens": tokens, "completion_tokens": 1}
        usage |= {"prompt_tokens_details": {"cached_tokens": cached}} if self.names_hits else {}
        call = {"index": 0, "id": f"call_{next(self.numbers)}", "function": {"name": "look", "arguments": "{}"}}
        return request.stream(chunk({"tool_calls": [call]}, "tool_calls") | {"usage": usage}, DONE)


async def until_a_turn_is_held(proxy):
    """Returns the held turn, a stream of a new session."""
    agents = [Agent(proxy, task=f"{name} " * 4000) for name in "ab"]
    async with asyncio.timeout(30):
        for agent in itertools.cycle(agents):
            step = asyncio.create_task(agent.step())
            await eventually(
                lambda step=step: step.done() or proxy.server.app.gateway.backends["main"].pool.lineage.held
            )
            if not step.done():
                break
    return step


@pytest.mark.parametrize("names_hits", [True, False], ids=["usage", "counters"])
async def test_a_turn_is_held_for_max_hold_and_a_chat_is_not(start, backend, names_hits):
    SmallCache(backend, names_hits)
    proxy = await start(main={"dialect": "vllm", "max_hold": 1.5, "max_queue": 0}, timeouts={"first_output": 1})
    held = await until_a_turn_is_held(proxy)
    assert await proxy.metric("held_turns") == 1 and await proxy.metric("replica_budget_tokens") > 0
    chat = await Agent(proxy, task="Hi").step()
    assert "held" not in proxy.record(chat).timings
    assert proxy.record(await held).timings["held"] > 0 and await proxy.metric("held_seconds_count") == 1


async def test_a_held_stream_gets_keep_alives_and_frees_its_place_when_it_leaves(start, backend, monkeypatch):
    # Otherwise the resident would soon count as gone, and the first turn would be released.
    monkeypatch.setattr(Pauses, "patience", lambda self, most: most)
    SmallCache(backend, True)
    proxy = await start(main={"dialect": "vllm"}, timeouts={"keep_alive": 0.05})
    first = await until_a_turn_is_held(proxy)
    async with proxy.open(messages=Agent(proxy, task="c " * 4000).messages, tools=tools("look"), stream=True) as stream:
        assert (await stream.content.readline()).startswith(b":") and await proxy.metric("held_turns") == 2
    await eventually(lambda: proxy.records()[-1].outcome == "cancelled")
    assert await proxy.metric("held_turns") == 1 and proxy.records()[-1].timings["held"] > 0
    proxy.server.app.gateway.backends["main"].pool.stop_holding()
    assert (await first).status == 200
