"""Requests that differ only in their input share a plan. Nothing may tell them from requests that do not."""

import copy
import gc
import json
import weakref

from hypothesis import given
from hypothesis import strategies as st

from samestream.apis import openai
from samestream.config.load import Setup
from samestream.config.schema import Config
from samestream.core.errors import ApiError
from samestream.dialects.registry import dialect_named
from samestream.exchange.prepare import encode
from samestream.policy.fingerprint import canonical
from samestream.policy.plan import Policy
from tests.support.offline import PACKS, tools

RULES = [{"match": {"header": {"x-team": "red"}}, "stop": "END", "force": {"top_k": 3}, "drop": "seed", "trim": True}]
SETUP = Setup(Config.model_validate({"rules": RULES}), PACKS, None)
DIALECTS = [dialect_named(name, PACKS) for name in PACKS.dialects]
inputs = st.sampled_from(
    [{"messages": [{"role": role, "content": text}]} for role, text in (("user", "a"), ("developer", "b"))]
    + [{"prompt": prompt} for prompt in ("a", ["b"], ["c", "d"], [1, 2])]
)
options = st.fixed_dictionaries(
    {"model": st.sampled_from(["m", "qwen3"])},
    optional={
        "stream": st.booleans(),
        "temperature": st.sampled_from([0, 0.0, 1]),
        "logprobs": st.sampled_from([0, False]),
        "stop": st.just(["x"]),
        "echo": st.just(True),
        "options": st.just({"top_k": 1}),
        "tools": st.just(tools("f")),
    },
)
headers = st.sampled_from([{}, {"x-team": "red"}, {"x-samestream-sampling": "untouched"}])


def outcome(policy, body, header, reports_stop):
    api = openai.COMPLETIONS if "prompt" in body else openai.CHAT
    asked = openai.parse(copy.deepcopy(body), api.kind)
    asked = asked._replace(reports_stop=reports_stop)
    plan = policy.plan(asked, api.path, header)
    seen = [canonical(plan.request, plan.settings, PACKS.common), plan.text.stops, plan.text.echoed, plan.rules]
    for dialect in DIALECTS:
        try:
            sent = encode(plan, dialect)
        except ApiError as error:
            seen.append(error.message)
        else:
            ticket = dialect.pack.abort and dialect.pack.abort.id_field
            seen += sent.body | {ticket: None}, sent.injected, sent.ignored, sent.expected.choices
    return json.dumps(seen)


@given(st.lists(options, min_size=1, max_size=2), st.data())
def test_a_reused_plan_equals_a_new_one(usual, data):
    policy = Policy(SETUP)
    for _ in range(6):
        request = data.draw(st.sampled_from(usual)) | data.draw(inputs), data.draw(headers), data.draw(st.booleans())
        assert outcome(policy, *request) == outcome(Policy(SETUP), *request)


def test_no_prompt_outlives_its_request():
    class Text(str):
        pass

    policy, text = Policy(SETUP), Text("private")
    asked = openai.parse({"model": "m", "messages": [{"role": "user", "content": "a"}]}, "chat")
    asked.params["messages"][0]["content"], alive = text, weakref.ref(text)
    plan = policy.plan(asked, "/v1/chat/completions", {})
    canonical(plan.request, plan.settings, PACKS.common)
    for dialect in DIALECTS:
        encode(plan, dialect)
    del plan, asked, text
    gc.collect()
    assert alive() is None
