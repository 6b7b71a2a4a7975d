"""The fitting rules, without a backend."""

import copy
import json
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.config.packs import TemplateSupport
from samestream.core.errors import ApiError
from samestream.policy import fitting
from samestream.policy.fitting import fit
from samestream.policy.fitting.ceiling import lower_ceiling
from samestream.policy.fitting.template import ChatTemplate
from tests.support.offline import HI, PACKS, outgoing, plan_of, tools


def fitted(takes, dialect="vllm", **fields):
    return fit(plan_of(**fields), PACKS.dialects[dialect], PACKS, ChatTemplate(takes, None, "", True))


def called(call_id="abcDEF123", arguments="{}", content=None):
    call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": content, "tool_calls": [call]}


@st.composite
def conversations(draw):
    """Every text is a word of its own: w1, w2 and so on."""
    words, messages = (f"w{number}" for number in range(1, 999)), []
    for role in draw(st.lists(st.sampled_from(["system", "developer", "user", "assistant", "call"]), min_size=1)):
        if role == "call":
            call_id, content = draw(st.sampled_from(["abcDEF123", "call_1"])), draw(st.booleans()) and next(words)
            messages.append(called(call_id, json.dumps({"a": next(words)}), content or None))
            messages.append({"role": "tool", "content": next(words), "tool_call_id": call_id, "name": "f"})
        elif draw(st.booleans()):
            messages.append({"role": role, "content": next(words)})
        else:
            picture = [{"type": "image_url", "image_url": {"url": next(words)}}] if draw(st.booleans()) else []
            messages.append({"role": role, "content": [*picture, {"type": "text", "text": next(words)}]})
    return messages


def words_in(messages):
    return re.findall(
        r"\bw\d+", repr([(one.get("content"), one.get("tool_calls")) for one in messages]).replace("\\n", " ")
    )


any_template = st.builds(TemplateSupport, **dict.fromkeys(TemplateSupport.model_fields, st.booleans()))
offers = st.sampled_from([{}, {"tools": tools("f")}, {"tools": tools("f", "g"), "tool_choice": "required"}])


@given(conversations(), any_template, offers, st.sampled_from(["vllm", "llamacpp"]))
def test_fitting_keeps_every_word_in_order_and_twice_changes_nothing_more(messages, takes, offer, dialect):
    before = copy.deepcopy(messages)
    once = fitted(takes, dialect, messages=messages, **offer).plan.request.params
    assert words_in(once["messages"]) == words_in(before) and messages == before
    twice = fitted(takes, dialect, **once)
    assert (twice.changes, twice.plan.request.params) == ([], once)


@given(conversations(), offers)
def test_what_the_template_takes_is_left_alone(messages, offer):
    result = fitted(TemplateSupport(), messages=messages, **offer)
    assert (set(result.changes) - {"continue_last_turn"}, result.plan.request.params["messages"]) == (set(), messages)


@given(conversations())
def test_the_strictest_template_gets_turns_that_alternate(messages):
    takes = TemplateSupport(**dict.fromkeys(TemplateSupport.model_fields, False))
    roles = [one["role"] for one in fitted(takes, messages=messages).plan.request.params["messages"]]
    assert roles == [("user", "assistant")[at % 2] for at in range(len(roles))]


@given(conversations(), any_template)
def test_a_later_turn_keeps_the_prefix(messages, takes):
    takes = takes.model_copy(update={"developer": False, "more_developer": False})
    messages = [*messages, {"role": "user", "content": "So?"}]
    more = [{"role": "assistant", "content": "Yes"}, {"role": "system", "content": "Mind"}, *HI]
    first, second = (
        fitted(takes, messages=one, tools=tools("f")).plan.request.params["messages"]
        for one in (messages, messages + more)
    )
    assert second[: len(first)] == first


@pytest.mark.parametrize(
    ("written", "sent"),
    [("", "{}"), (None, "{}"), ({"a": 1}, '{"a": 1}'), ('"{\\"a\\": 1}"', '{"a": 1}'), ('{"a', '{"invalid": "{\\"a"}')],
)
def test_past_calls_carry_an_object(written, sent):
    _, turn = outgoing("openai", messages=[*HI, called(arguments=written)]).body["messages"]
    assert turn["tool_calls"][0]["function"]["arguments"] == sent


@pytest.mark.parametrize(
    ("model", "form"), [("mistral", r"[0-9a-f]{9}"), ("kimi-k2", r"functions\.f:0"), ("m", "call_1")]
)
def test_call_ids_take_the_familys_form(model, form):
    messages = [*HI, called("call_1"), {"role": "tool", "content": "a", "tool_call_id": "call_1"}]
    _, turn, result = outgoing("vllm", model=model, messages=messages).body["messages"]
    assert re.fullmatch(form, result["tool_call_id"]) and turn["tool_calls"][0]["id"] == result["tool_call_id"]


@pytest.mark.parametrize(
    ("dialect", "asked", "sent"),
    [
        ("vllm", {"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("llamacpp", {"think": False}, {"chat_template_kwargs": {"enable_thinking": False}, "think": None}),
        ("vllm", {"model": "deepseek-v4", "enable_thinking": True}, {"chat_template_kwargs": {"thinking": True}}),
        ("vllm", {"reasoning_effort": "high"}, {"chat_template_kwargs": {"enable_thinking": True}}),
        ("ollama-native", {"enable_thinking": False}, {"think": False, "enable_thinking": None}),
        ("ollama", {"enable_thinking": False}, {"reasoning_effort": "none"}),
        ("openai", {"enable_thinking": False}, {"enable_thinking": False, "chat_template_kwargs": None}),
        ("vllm", {"model": "gpt-oss", "reasoning_effort": "xhigh"}, {"reasoning_effort": "high"}),
        ("vllm", {"enable_thinking": False, "rules": [{"fit": False}]}, {"enable_thinking": False}),
    ],
)
def test_thinking_is_switched_in_the_servers_way(dialect, asked, sent):
    body = outgoing(dialect, **{"model": "qwen3"} | asked).body
    assert {name: body.get(name) for name in sent} == sent


def test_results_stay_beside_their_calls_and_keep_their_own_tools():
    both = [
        call | {"function": {"name": name, "arguments": "{}"}} for call in called("")["tool_calls"] for name in "fg"
    ]
    result, note = {"role": "tool", "content": "a", "tool_call_id": ""}, {"role": "system", "content": "Mind"}
    messages = [*HI, called() | {"tool_calls": both}, result, note, result]
    sent = fitted(TemplateSupport(late_system=False), model="kimi-k2", messages=messages).plan.request.params[
        "messages"
    ]
    told = [(one["role"], one.get("name"), one.get("tool_call_id")) for one in sent[2:]]
    assert told == [("tool", "f", "functions.f:0"), ("tool", "g", "functions.g:1"), ("user", None, None)]


def test_joined_turns_keep_their_speakers():
    messages = [{"role": "user", "name": name, "content": said} for name, said in (("ann", "yes"), ("bo", "no"))]
    assert outgoing("vllm", model="mistral", messages=messages).body["messages"] == [
        {"role": "user", "content": "ann: yes\n\nbo: no"}
    ]


def test_past_reasoning_goes_where_the_server_reads_it():
    messages = [*HI, {"role": "assistant", "content": "a", "reasoning": "Hm"}, *HI]
    assert outgoing("llamacpp", messages=messages).body["messages"][1]["reasoning_content"] == "Hm"


@pytest.mark.parametrize(("dialect", "ignored"), [("llamacpp", []), ("transformers", ["tool_choice"])])
def test_a_named_tool_is_the_only_one_offered(dialect, ignored):
    request = outgoing(dialect, tools=tools("f", "g"), tool_choice={"type": "function", "function": {"name": "g"}})
    assert (request.body["tools"], request.body["tool_choice"], request.ignored) == (tools("g"), "required", ignored)


def test_llama_server_gets_schemas_that_it_can_compile():
    plain = {"type": "string", "pattern": "^[a-z]+$", "maxLength": 9}
    properties = {"pattern": plain, "id": {"type": "string", "pattern": r"\d+", "maxLength": 10**6}}
    (tool,) = outgoing("llamacpp", tools=tools(f={"properties": properties})).body["tools"]
    assert tool["function"]["parameters"]["properties"] == {
        "pattern": plain,
        "id": {"type": "string", "description": r"(pattern: \d+; maxLength: 1000000)"},
    }


def test_llama_server_is_not_asked_to_stream_logprobs_beside_tools():
    assert "stream" not in outgoing("llamacpp", tools=tools("f"), logprobs=True, stream=True).body


def test_llama_servers_prompt_cache_is_off_only_for_short_prompts():
    sent = [outgoing("llamacpp", prompt="a" * size).body.get("cache_prompt") for size in (9, 5000, 9)]
    assert sent == [False, None, False]
    assert outgoing("llamacpp", prompt="a" * 5000, cache_prompt=False).body["cache_prompt"] is False


@pytest.mark.parametrize(
    ("message", "ceiling"),
    [
        ("max_tokens=32000 cannot be greater than max_model_len=max_total_tokens=2048.", None),
        (
            "too large: 32000. This model's maximum context length is 2048 tokens and your request has 48 input tokens",
            2000,
        ),
        (
            "maximum context length is 2048 tokens. You requested 32048 (48 in the messages, 32000 in the completion)",
            2000,
        ),
        ("must be <= 2048. Given: 48 `inputs` tokens and 32000 `max_new_tokens`", 2000),
        ("must be <= 2048. Given: 4800 `inputs` tokens and 32000 `max_new_tokens`", "refused"),
        (
            "This model's maximum context length is 2048 tokens. However, your prompt contains 3000 input tokens",
            "refused",
        ),
        ("32000 is no temperature", "refused"),
    ],
)
def test_max_tokens_is_a_ceiling(message, ceiling):
    lowered = lower_ceiling(plan_of(max_tokens=32000).request, ApiError(400, message), PACKS.common)
    assert (lowered["max_tokens"] if lowered else "refused") == ceiling


@pytest.mark.parametrize("nonce", ["cc_version=2.1; cch=a1b2c;", "cc_version=2.1; cch=a1b2c", "anything"])
def test_the_billing_nonce_is_taken_out(nonce):
    line = f"x-anthropic-billing-header: {nonce}"
    parts = [{"type": "text", "text": words} for words in (line, "Be brief.")]
    for content, rest in ((parts, parts[1:]), (f"{line}\nBe brief.", "Be brief."), (line, None)):
        sent = outgoing("openai", messages=[{"role": "system", "content": content}, *HI]).body["messages"]
        assert sent == [{"role": "system", "content": rest}, *HI][not rest :]


extras = st.fixed_dictionaries(
    {},
    optional={
        "reasoning_effort": st.just("max"),
        "response_format": st.just({"type": "json_object"}),
        "enable_thinking": st.booleans(),
    },
)


@given(conversations(), any_template, offers, extras, st.sampled_from(["vllm", "llamacpp", "ollama", "tgi"]))
def test_a_rule_is_skipped_only_when_it_has_nothing_to_do(messages, takes, offer, extra, dialect):
    skipping = fitted(takes, dialect, messages=messages, **offer, **extra)
    with mock.patch.object(fitting, "RULES", [fitting.FittingRule(rule.name, rule.apply) for rule in fitting.RULES]):
        calling_all = fitted(takes, dialect, messages=messages, **offer, **extra)
    assert (skipping.changes, skipping.plan.request) == (calling_all.changes, calling_all.plan.request)
