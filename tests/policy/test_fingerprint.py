import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samestream.core.conversation import as_python_writes
from samestream.policy.fingerprint import canonical, fingerprint
from tests.repairs.json.test_mender import values
from tests.support.offline import PACKS, plan_of, tools


def of(**fields):
    plan = plan_of(**fields)
    return fingerprint(canonical(plan.request, plan.settings, PACKS.common))


def history(first, second, answered):
    calls = [{"id": one, "type": "function", "function": {"name": "f", "arguments": "{}"}} for one in (first, second)]
    return [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_call_id": answered, "content": "1"}]


def image(data):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]}]


AB, BA = ({"type": "object", "properties": dict.fromkeys(order, True)} for order in ("ab", "ba"))
UNTOUCHED = {"rules": [{"sampling": "untouched"}]}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"top_k": 5, "max_tokens": 9}, {"max_completion_tokens": 9.0, "top_k": 5}),
        ({}, {"temperature": 0.0, "seed": 42, "top_p": 1, "top_k": -1, "repeat_penalty": 1.0, "n": 1, "stop": []}),
        ({}, {"stream": True, "stream_options": {}, "user": "u", "metadata": {"a": 1}, "store": True, "tools": None}),
        (
            {},
            {
                "prompt_cache_key": "k",
                "messages": [{"content": [{"text": "Hi", "type": "text"}], "role": "user", "name": None}],
            },
        ),
        ({"messages": history("a", "b", "b")}, {"messages": history("x", "y", "y")}),
        ({"tools": [{"function": {"name": "f"}}]}, {"tools": [{"function": {"name": "f", "strict": None}}]}),
        ({"stop": "a"}, {"stop": ["a"]}),
        ({"prompt": "a"}, {"prompt": ["a"]}),
        ({"extra": {"a": 1, "b": [2]}}, {"extra": {"b": [2.0], "a": 1}}),
        ({"max_tokens": 5}, {"model": "alias", "rules": [{"model": "m", "defaults": {"max_tokens": 5}}]}),
        ({"rules": [{"sampling": "varied"}]}, {"headers": {"x-samestream-sampling": "varied"}}),
    ],
)
def test_what_cannot_change_an_answer_does_not_change_it(one, other):
    assert of(**one) == of(**other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"model": "n"}),
        ({}, {"unknown": 0}),
        ({"unknown": 1}, {"unknown": True}),
        ({"seed": 2**53}, {"seed": 2**53 + 1}),
        ({"prompt": "a"}, {"prompt": "a", "logprobs": 0}),
        ({"tools": tools(f=AB)}, {"tools": tools(f=BA)}),
        ({"guided_json": AB}, {"guided_json": BA}),
        ({"messages": history("a", "b", "a")}, {"messages": history("a", "b", "b")}),
        ({"messages": image("AAAA")}, {"messages": image("AAAB")}),
        ({"temperature": 0, "seed": 42}, {"temperature": 0, "seed": 42} | UNTOUCHED),
        (UNTOUCHED, {"top_p": 1} | UNTOUCHED),
        ({}, {"rules": [{"trim": True}]}),
        ({}, {"rules": [{"stop": "x"}]}),
        ({}, {"rules": [{"repairs": {"lift_reasoning": False}}]}),
    ],
)
def test_what_can_change_an_answer_changes_it(one, other):
    assert of(**one) != of(**other)


@given(st.dictionaries(st.text(), st.text(st.characters(max_codepoint=130)) | values) | values)
def test_arguments_are_hashed_as_python_writes_them(value):
    assert as_python_writes(value) == json.dumps(value)
