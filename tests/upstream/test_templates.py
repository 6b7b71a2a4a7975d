"""Learning a chat template from the backend, and what is done with that."""

import asyncio

import jinja2
import pytest

from tests.support.backend import DONE, USAGE, chunk, says, text
from tests.support.offline import HI, tools
from tests.support.protocols import messages
from tests.support.proxy import command_beside, eventually

LENIENT = (
    "{{ tools or '' }}{% for one in messages %}[{{ one.role }}]{{ one.content }}{{ one.tool_calls or '' }}{% endfor %}"
)
STRICT = (
    "{% for one in messages %}{% if one.role != ['user', 'assistant'][loop.index0 % 2] %}{{ refuse() }}{% endif %}"
    "[{{ one.role }}]{{ one.content }}{% endfor %}"
)
THINKS = (
    "{% if reasoning_effort not in [undefined, 'low', 'xhigh', 'none'] %}{{ refuse() }}{% endif %}"
    + LENIENT
    + "{% if enable_thinking is not false %}<think>\n{% endif %}"
)
CALL = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": '{"a": "ARGUMENT"}'}}
AGENT = [
    *({"role": role, "content": role.upper()} for role in ("system", "developer", "user")),
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "RESULT", "tool_call_id": "call_1"},
    {"role": "user", "content": "MORE"},
]


def render(template, body):
    return jinja2.Template(template).render(body | body.get("chat_template_kwargs", {}))


def serve(backend, template):
    """It answers on the render routes of llama-server, TGI and Ollama alike, and publishes it as Xinference does."""

    async def renders(request):
        try:
            prompt = render(template, request.json)
        except jinja2.UndefinedError:
            return await request.reply({"error": "Roles must alternate"}, 500)
        shown = {"prompt": prompt, "templated_text": prompt, "_debug_info": {"rendered_template": prompt}}
        return await request.reply(shown | {"tokens": list(prompt)})

    backend.renders = renders
    backend.pages["/v1/model_registrations/LLM/m"] = {"chat_template": template}


@pytest.fixture
async def proxy(start):
    return await start(main={"dialect": "llamacpp"})


@pytest.mark.parametrize("dialect", ["llamacpp", "vllm", "tgi", "xinference", "ollama-native"])
async def test_all_of_an_agents_chat_reaches_a_strict_template(start, backend, dialect):
    serve(backend, STRICT)
    backend.script = lambda request: (
        request.reply({"prompt": "".join(request.json["tokens"])})
        if request.path == "/detokenize"
        else request.reply({"done": True, "choices": [{"message": {"content": "Yes"}, "finish_reason": "stop"}]})
    )
    proxy = await start(main={"dialect": dialect})
    reply = await proxy.ask(messages=AGENT, tools=tools("TOOL"))
    prompt = render(STRICT, backend.posts[-1].json)
    places = [prompt.index(word) for word in ("SYSTEM", "DEVELOPER", "TOOL", "USER", "ARGUMENT", "RESULT", "MORE")]
    assert reply.status == 200 and places == sorted(places)
    assert (
        "system_to_user" in reply.headers["x-samestream-fitted"]
        and "two_users" in proxy.record(reply).template["refuses"]
    )
    assert await proxy.metric("fitted_requests_total", rule="describe_tools") == 1


async def test_probes_are_sent_once_and_leave_the_fingerprint_alone(start, proxy, backend):
    serve(backend, STRICT)
    first, *others = await asyncio.gather(*(proxy.ask(messages=AGENT) for _ in range(5)))
    count = len(backend.probes)
    await proxy.ask(messages=HI * 2)
    unfitted = await (await start(main={"dialect": "llamacpp"}, rules=[{"fit": False}])).ask(messages=AGENT)
    assert len(backend.probes) == count < 50 and len(backend.posts[-1].json["messages"]) == len(AGENT)
    assert len({reply.headers["x-samestream-fingerprint"] for reply in (first, *others, unfitted)}) == 1


async def test_the_template_says_whether_the_answer_starts_as_reasoning(proxy, backend):
    serve(backend, THINKS)
    backend.plays(*says("Hm</think>", "Yes"))
    reply = await proxy.ask(reasoning_effort="high")
    assert (reply.answer.reasoning, reply.answer.content, backend.posts[-1].json["reasoning_effort"]) == (
        "Hm",
        "Yes",
        "xhigh",
    )
    backend.plays(*says("Yes"))
    off = await messages(proxy, thinking={"type": "disabled"}, stream=True)
    assert b"thinking" not in off.data and backend.posts[-1].json["chat_template_kwargs"] == {"enable_thinking": False}
    assert "samestream_thinking" not in backend.posts[-1].json
    await backend.stop()
    assert (await command_beside("replay", "--renormalize", "--journal", proxy.journal)).returncode == 0


@pytest.mark.parametrize(("rules", "calls"), [([], [("f", "{}")]), ([{"pack": "generic"}], [])])
async def test_the_template_names_the_family_unless_a_rule_does(start, backend, rules, calls):
    serve(backend, "<|turn>" + LENIENT)
    backend.plays(*says("<|tool_call>call:f{}<tool_call|>"))
    proxy = await start(main={"dialect": "llamacpp"}, rules=rules)
    assert (await proxy.ask(model="my-mistral", tools=tools("f"))).answer.calls == calls


@pytest.mark.parametrize("failure", [None, 401, 503, b"<html>"])
async def test_a_probe_that_fails_or_hangs_leaves_it_to_the_pack(proxy, backend, failure, monkeypatch):
    monkeypatch.setattr("samestream.upstream.templates.PROBE_SECONDS", 0.2)
    backend.renders = lambda request: (
        request.reply({}, failure)
        if isinstance(failure, int)
        else request.reply(failure)
        if failure
        else request.closed.wait()
    )
    for _ in range(2):
        assert (await proxy.ask(model="mistral", messages=HI * 2)).headers["x-samestream-fitted"] == "join_turns"
    assert len(backend.probes) == 1


async def test_a_restarted_server_is_asked_again(proxy, backend, new_backend):
    serve(backend, LENIENT)
    assert "x-samestream-fitted" not in (await proxy.ask(messages=HI * 2)).headers
    await backend.stop()
    await eventually(lambda: not proxy.server.app.gateway.backends["main"].pool.replicas[0].idle.waiting)
    serve(await new_backend(backend.port), STRICT)
    assert (await proxy.ask(messages=HI * 2)).headers["x-samestream-fitted"] == "join_turns"


async def test_a_refused_ceiling_is_lowered(proxy, backend):
    refusal = {"error": "32000 is too large. The maximum context length is 2048 and your request has 48 input tokens"}
    backend.script = lambda request: (
        request.reply(refusal, 400) if request.json["max_tokens"] > 2000 else request.stream(*says("Yes"))
    )
    reply = await proxy.ask(max_tokens=32000)
    assert (reply.answer.content, proxy.record(reply).sent["max_tokens"]) == ("Yes", 2000)


@pytest.mark.parametrize(("size", "asked", "sent"), [(9, 32000, None), (4000, 1000, None), (9, 1000, 1000)])
async def test_xinference_gets_no_ceiling_that_would_make_it_cut_the_prompt(start, backend, size, asked, sent):
    backend.pages["/v1/models"] = {"data": [{"id": "m", "context_length": 2048}]}
    await (await start(main={"dialect": "xinference"})).ask(prompt="a" * size, max_tokens=asked)
    assert backend.posts[-1].json.get("max_tokens") == sent


@pytest.mark.parametrize("stream", [True, False])
async def test_each_choice_is_a_request_where_the_server_ignores_n(start, backend, stream):
    def answer(request):
        words = [f"{request.json['prompt']}{request.json['seed']}", " a", " b", " c"]
        return request.stream(*map(text, words), chunk(finish="stop"), {"choices": [], "usage": USAGE}, DONE)

    backend.script = answer
    proxy = await start(main={"dialect": "transformers"})
    reply = await proxy.ask(prompt=["x", "y"], n=2, seed=42, stream=stream, stream_options={"include_usage": True})
    texts = [reply.answer.choices[index].content for index in range(4)]
    assert texts == [f"{start} a b c" for start in ("x42", "x43", "y42", "y43")]
    assert reply.answer.usage == {"prompt_tokens": 6, "completion_tokens": 8, "total_tokens": 14}
    assert "x-samestream-ignored" not in reply.headers or "n" not in reply.headers["x-samestream-ignored"].split(",")
    assert len(proxy.record(reply).attempts) == 4
    assert (await command_beside("replay", "--renormalize", "--journal", proxy.journal)).returncode == 0


async def test_a_later_choice_that_fails_keeps_the_earlier_text(start, backend):
    backend.script = lambda request: (
        request.reply({"error": "No"}, 500) if backend.posts[1:] else request.stream(*says("One"))
    )
    proxy = await start(main={"dialect": "transformers", "retries": 2, "resume": False})
    answer = (await proxy.ask(n=3, stream=True)).answer
    assert (answer.content, answer.error["message"], len(backend.posts)) == ("One", "No", 2)


def billed(nonce):
    return [{"role": "system", "content": f"x-anthropic-billing-header: cch={nonce};\nBe brief."}, *HI]


async def test_the_nonce_defeats_no_pin(start):
    proxy = await start(mode="pin")
    sources = [(await proxy.ask(messages=billed(nonce))).headers["x-samestream-source"] for nonce in "ab"]
    assert sources == ["live", "journal"]


async def test_a_server_that_hangs_up_after_every_answer_is_not_asked_each_time(proxy, backend):
    async def hangs_up(request):
        await request.stream(*says("Yes"))
        request.writer.close()

    serve(backend, STRICT)
    backend.script, counts = hangs_up, []
    for _ in range(6):
        await proxy.ask()
        counts.append(len(backend.probes))
    assert counts[-1] <= 2 * counts[0]
