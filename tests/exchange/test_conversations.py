"""The proxy remembers its work on a conversation. Nothing but the cost may show that."""

import gc
import json
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.apis import openai
from samestream.config.load import Setup
from samestream.config.schema import Config
from samestream.core.conversation import Conversations
from samestream.core.record import Record
from samestream.journal import parts
from samestream.journal.packing import Packer
from samestream.policy import fingerprint as fingerprints
from samestream.policy.fingerprint import canonical, fingerprint
from samestream.policy.fitting import call_arguments, fit
from samestream.policy.plan import Policy
from tests.support.offline import PACKS

POLICY, PACKER = Policy(Setup(Config(), PACKS, None)), Packer()
LONG = "潮 tide " * 1000
OPENING = [{"role": role, "content": text} for role, text in (("system", LONG), ("user", "Go"), ("assistant", "Yes"))]


def calling(call_id, arguments="{}", name="f"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(call_id, text="Done"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def process(conversations, body, dialect="vllm", owner=""):
    """Every step that remembers its work. Returns the fingerprint, the fitted messages and the stored requests."""
    body = json.loads(data := json.dumps(body))
    conversation = conversations.recall(body, len(data), owner)
    plan = POLICY.plan(openai.parse(body, "chat"), "/v1/chat/completions", {})
    plan.request.conversation = conversation
    digest = fingerprint(canonical(plan.request, plan.settings, PACKS.common), conversation)
    fitted = fit(plan, PACKS.dialects[dialect], PACKS)
    packed = PACKER.pack(Record("0", request=body, sent=fitted.plan.request.params), conversation=conversation)
    stored = PACKER.unpack(packed.summary, False, packed.body, list(packed.parts.values()))
    assert json.dumps(stored.request) == data and stored.sent == fitted.plan.request.params
    return json.dumps([digest, fitted.changes, stored.sent]), packed.body


messages = st.sampled_from(
    [
        *({"role": role, "content": "a"} for role in ("user", "assistant", "developer", "system")),
        {"content": "a", "role": "user"},
        *({"role": "user", "content": "a", "weight": equal} for equal in (1, 1.0, True)),
        {"role": "assistant", "content": "a", "reasoning": "Hm"},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "a"}]},
        {"role": "user", "content": []},
        *(calling(*call) for call in [("a",), ("b",), ("a", "", "g"), ("b", "{broken")]),
        *map(result, "abc"),
    ]
)
options = st.fixed_dictionaries(
    {"model": st.sampled_from(["m", "mistral-7b", "gemma-2", "kimi-k2"])},
    optional={"max_tokens": st.integers(1, 2), "top_p": st.just(0.5)},
)


@given(st.data())
def test_a_remembered_turn_equals_a_first_turn(data):
    conversations, history = Conversations(1 << 25), []
    for _ in range(6):
        start = data.draw(st.just(len(history)) | st.integers(0, len(history)))
        history[start : start + data.draw(st.integers(0, 2))] = data.draw(st.lists(messages, max_size=3))
        body = data.draw(options) | {"messages": OPENING + history}
        dialect = data.draw(st.sampled_from(["vllm", "llamacpp", "ollama"]))
        assert process(conversations, body, dialect) == process(Conversations(0), body, dialect)


@pytest.fixture
def work(monkeypatch):
    """The values that the costly steps were run on."""
    seen = []

    def watch(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda value, *more: seen.append(value) or real(value, *more))

    watch(fingerprints, "_message"), watch(fingerprints, "dumps"), watch(parts, "dumps")
    watch(call_arguments, "_valid")
    return seen


def turn(*numbers):
    steps = [one for at in numbers for one in (calling(f"step-{at}"), result(f"step-{at}"))]
    return {"model": "m", "messages": OPENING + steps}


@pytest.mark.parametrize(("owner", "again"), [("red", False), ("blue", True)])
def test_only_new_messages_are_processed_unless_another_key_sends_them(work, owner, again):
    conversations = Conversations(1 << 25)
    process(conversations, turn(1), owner="red")
    work.clear()
    process(conversations, turn(1, 2), owner=owner)
    assert "step-2" in repr(work)
    assert ("step-1" in repr(work), LONG in repr(work)) == (again, again)


@pytest.mark.parametrize("text", ["a", "a" * 4000, "a" * 4000 + "😀"], ids=["short", "long", "wide"])
def test_the_cache_keeps_to_its_size(text):
    conversations, capacity = Conversations(4 << 20), 4 << 20
    tracemalloc.start()
    try:
        for number in range(40):
            arguments = json.dumps({"text": text}, ensure_ascii=False)
            count = 100 if text == "a" else 10
            steps = [
                one
                for at in range(count)
                for one in (calling(f"{number}-{at}", arguments), result(f"{number}-{at}", text))
            ]
            process(conversations, {"model": "m", "messages": OPENING[:1] + steps})
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert capacity / 4 < held < capacity * 1.25


def as_chat(history, nonce):
    return "/v1/chat/completions", {"messages": [{"role": "system", "content": nonce + LONG}, *history]}


def as_messages(history, nonce):
    turns = [one | {"content": [{"type": "text", "text": one["content"]}]} for one in history]
    return "/v1/messages", {"system": nonce + LONG, "messages": turns, "max_tokens": 9}


def as_responses(history, nonce):
    return "/v1/responses", {"instructions": nonce + LONG, "input": history}


@pytest.mark.parametrize("written", [as_chat, as_messages, as_responses])
async def test_turning_the_cache_off_changes_nothing_but_the_work(start, backend, work, written):
    draw, history, seen, repeats = random.Random(1), [], {}, {}
    turns = []
    for number in range(8):
        history = [*history, {"role": "user", "content": f"Q{number}"}, {"role": "assistant", "content": f"A{number}"}]
        if number == 5:
            history[3] = {"role": "assistant", "content": "Edited"}
        turns.append(
            written(
                [*history, {"role": "user", "content": "Go"}], f"x-anthropic-billing-header: cch={draw.random()};\n"
            )
        )
    for size in ("off", "1MB"):
        proxy = await start(limits={"conversation_cache": size})
        for path, body in turns:
            work.clear()
            record = proxy.record(await proxy.call("POST", path, json={"model": "m"} | body))
            assert record.request == {"model": "m"} | body and record.sent == backend.posts[-1].json
            seen.setdefault(size, []).append((record.fingerprint, record.resolved, record.sent))
        repeats[size] = "'A2'" in repr(work)
    assert seen["off"] == seen["1MB"]
    assert repeats == {"off": True, "1MB": False}
